"""Plug the kit into setuptools: building the binaries, tagging the wheel and completing the sdist."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist
from setuptools.errors import CompileError

from .builder import WORKSPACE, build
from .errors import KitError
from .files import kit_dir, kit_files
from .includes import read_with_headers
from .targets import PythonModule, Target, release

_LINKED = WORKSPACE / "linked"


class _Extension(setuptools.Extension):
    """A target as setuptools sees it. `depends` is what puts the project's headers into the sdist."""

    def __init__(self, target: Target) -> None:
        sources = [Path(source) for source in target.sources]
        reached = {file for source in sources for file in read_with_headers(source, target.include_dirs)}
        headers = sorted(file.as_posix() for file in reached.difference(sources) if not file.is_absolute())
        limited = isinstance(target, PythonModule) and target.abi3 is not None
        super().__init__(
            target.name, [source.as_posix() for source in sources], depends=headers, py_limited_api=limited
        )
        self.target = target


class _BuildExt(build_ext):
    """Builds the kit's targets, and leaves any ordinary extension to setuptools."""

    sm_variable: str | None = None
    compile_commands = False

    def get_ext_filename(self, fullname: str) -> str:
        if _needs_no_python(self.ext_map.get(fullname)):
            return str(Path(*fullname.split("."))) + (".dll" if sys.platform == "win32" else ".so")
        return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def build_extensions(self) -> None:
        targets = [each.target for each in self.extensions if isinstance(each, _Extension)]
        outputs = {target.name: _LINKED / self.get_ext_filename(target.name) for target in targets}
        try:
            if targets:
                options = {"compile_commands": self.compile_commands, "force": bool(self.force)}
                build(targets, outputs, os.environ, sm_variable=self.sm_variable, **options)
        except KitError as error:
            raise CompileError(str(error)) from None
        self._stage(list(outputs.values()))
        for extension in self.extensions:
            if not isinstance(extension, _Extension):
                self.build_extension(extension)

    def _stage(self, outputs: list[Path]) -> None:
        """Put this build's binaries, and none of an earlier build with other switches, where the wheel is made."""
        for file in _LINKED.rglob("*"):
            staged = Path(self.build_lib, file.relative_to(_LINKED))
            if file.is_file():
                staged.unlink(missing_ok=True)
            if file in outputs:
                staged.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, staged)


class _BdistWheel(bdist_wheel):
    """Tags the wheel for as many Pythons as its binaries serve."""

    def get_tag(self) -> tuple[str, str, str]:
        python, abi, platform = super().get_tag()
        modules = [each for each in self.distribution.ext_modules or () if not _needs_no_python(each)]
        if not modules:
            return "py3", "none", platform
        floors = [getattr(getattr(module, "target", None), "abi3", None) for module in modules]
        if all(floors):
            return "cp{}{}".format(*max(release(floor) for floor in floors if floor)), "abi3", platform
        return python, abi, platform


class _Sdist(sdist):
    """Adds the project's copy of the kit as real files, even if the project holds only a link to it."""

    def make_release_tree(self, base_dir: Any, files: Any) -> None:
        if not (kit := kit_dir()).is_absolute():
            files = [file for file in files if not Path(file).is_relative_to(kit)]
            files += [str(kit / name) for name in kit_files()]
        super().make_release_tree(base_dir, files)


def run_setup(
    targets: Sequence[Target], sm_variable: str | None, compile_commands: bool, options: dict[str, Any]
) -> None:
    """``setuptools.setup``, with the kit's commands."""
    names = [target.name for target in targets]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise KitError(f"Two targets are named {repeated}. Give each its own name.")
    commands = {
        "build_ext": type(
            "build_ext", (_BuildExt,), {"sm_variable": sm_variable, "compile_commands": compile_commands}
        ),
        "bdist_wheel": type("bdist_wheel", (_BdistWheel,), {}),
        "sdist": type("sdist", (_Sdist,), {}),
    }
    merged: dict[str, Any] = {
        "cmdclass": commands | options.get("cmdclass", {}),
        "ext_modules": [*map(_Extension, targets), *options.get("ext_modules", ())],
    }
    setuptools.setup(**(options | merged))


def _needs_no_python(extension: object) -> bool:
    return isinstance(extension, _Extension) and not isinstance(extension.target, PythonModule)
