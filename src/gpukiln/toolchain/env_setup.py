"""What is done to a newly installed environment, to make it fit for builds.

An environment is made once and then kept, so any change to what these leave needs a higher layout number:
CUDA_LAYOUT for finish_cuda, and _LAYOUT in provision.py for the rest.
"""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpukiln.core import files, process
from gpukiln.core.package_files import GUEST
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.model import facts
from gpukiln.sources import archive
from gpukiln.toolchain import conda_records, cuda_home, cxx_runtime, launchers

CUDA_LAYOUT = 3  # raise when finish_cuda would leave something else
BUILD_SPECS = f"{container_paths.RUN}/gcc.specs"  # what one build adds to GCC's specs. It need not exist
_MOST_MODULES_COMPILED = 600  # a build imports only a sliver of a larger package
_STDLIB_NOT_COMPILED = ("test", "idlelib", "site-packages")
_PYTHON_SHEBANG = re.compile(
    rb"""
    \A\#!
    (
        /bin/sh\n'''exec'\ .*\n'\ '''  # the three lines that an installer writes for a long path
      | .*python[\w.]*
    )\n
    """,
    re.VERBOSE,
)


def finish_cuda(prefix: Path, platform: facts.Platform, settings: Settings) -> None:
    """Add the classic layout and nvcc's launcher, have GCC read a build's specs, and set up the C++ runtime."""
    cuda_home.add_layout(prefix, Path(container_paths.TOOLCHAIN), platform)
    launchers.write(prefix / cuda_home.CLASSIC / "bin/nvcc", launchers.launcher("nvcc"))
    _extend_specs(prefix, platform, settings)
    objcopy = prefix / "bin" / f"{platform.triplet}-objcopy"
    for library in prefix.glob(f"lib/gcc/{platform.triplet}/*/libstdc++.a"):  # its debug data would add 10 MB to each
        with files.replacing(library) as stripped:
            process.run([objcopy, "--strip-debug", "-D", library, stripped], env=settings.host_env())
    cxx_runtime.install(prefix, platform, settings)


def finish_python(prefix: Path, settings: Settings, *, for_builds: bool, native: Path | None = None) -> None:
    """Compile its modules. A Python that runs builds also gets a `pip`, and the mounted wheels on its path.

    `native` is the same Python for this machine, which does the compiling for one that is emulated.
    """
    stdlib = next(prefix.glob("lib/python3.*/os.py")).parent
    site = stdlib / "site-packages"
    if for_builds:
        (site / "gpukiln.pth").write_text(f"import site; list(map(site.addsitedir, {container_paths.SITES}))\n")
        pip = prefix / "bin/pip"
        if not pip.exists():  # cibuildwheel insists on one
            launchers.write(pip, (GUEST / "shell/pip.sh").read_text(encoding="utf-8"))
    modules = _stdlib_modules(stdlib) + _modules_of_small_packages(site)
    compile_modules(native or prefix, modules, settings)


def finish_wheels(site: Path, python_prefix: Path, settings: Settings, *, for_emulation: bool = False) -> None:
    """Make a folder of unpacked wheels work at another path, and the same whenever it was made.

    An emulated Python would take minutes over the sources of a package such as PyTorch, so for one all are compiled.
    """
    for script in site.glob("bin/*"):
        if script.is_file():
            _use_python_on_path(script)
    for library in site.glob("nvidia/nccl/lib/libnccl.so.*"):
        library.with_name("libnccl.so").symlink_to(library.name)
    for path in site.rglob("*"):
        if path.suffix != ".py":  # its bytecode goes by its time
            archive.forget_time(path)
    modules = site.rglob("*.py") if for_emulation else _modules_of_small_packages(site)
    compile_modules(python_prefix, modules, settings)


def compile_modules(python_prefix: Path, modules: Iterable[Path], settings: Settings) -> None:
    """Write their bytecode. Environments are mounted read-only, so Python could not save it there later."""
    command = [str(python_prefix / "bin/python"), "-I", "-m", "compileall", "-qq", "-i", "-"]
    process.run(command, env=settings.host_env(), stdin="\n".join(map(str, modules)), check=False)


def drop_file_lists(prefix: Path) -> None:
    """Take the lists of files out of conda's records.

    conda-build parses the records of its own environment for each package that it makes, and uses only the names.
    """
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        record.pop("files", None)
        record.pop("paths_data", None)
        path.write_text(json.dumps(record))


def copy_licences(prefix: Path, target: Path) -> None:
    """Copy the licence texts of each conda package into a folder of its name under `target`."""
    for record in conda_records.read(prefix):
        package = record.get("extracted_package_dir")
        if not package:
            continue
        texts = Path(package, "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, target / record["name"])


def _extend_specs(prefix: Path, platform: facts.Platform, settings: Settings) -> None:
    """End GCC's `specs` file with the C++ runtime's folder, and a line that reads BUILD_SPECS."""
    specs = cuda_home.gcc_folder(prefix, platform) / "specs"
    if specs.exists():
        text = specs.read_text(encoding="utf-8")
    else:
        gcc = prefix / "bin" / f"{platform.triplet}-gcc"
        text = process.run([gcc, "-dumpspecs"], env=settings.host_env()).stdout
    files.write(specs, f"{text.rstrip()}\n\n{cxx_runtime.SPECS}\n%include_noerr <{BUILD_SPECS}>\n")


def _use_python_on_path(script: Path) -> None:
    text, replaced = _PYTHON_SHEBANG.subn(b"#!/usr/bin/env python\n", script.read_bytes())
    if replaced:
        script.unlink()
        launchers.write(script, text.decode())


def _stdlib_modules(stdlib: Path) -> list[Path]:
    modules = []
    for module in stdlib.rglob("*.py"):
        top_folder = module.relative_to(stdlib).parts[0]
        if top_folder not in _STDLIB_NOT_COMPILED:
            modules.append(module)
    return modules


def _modules_of_small_packages(site: Path) -> list[Path]:
    modules = list(site.glob("*.py"))
    for package in site.glob("*"):
        if not package.is_dir():
            continue
        package_modules = list(package.rglob("*.py"))
        if len(package_modules) <= _MOST_MODULES_COMPILED:
            modules += package_modules
    return modules
