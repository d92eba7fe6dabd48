"""Whether conda-forge's builds of a wheel's dependencies can stand in for the wheels whose libraries it links."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpukiln.audit import wheel_reader
from gpukiln.audit.borrowed import Borrowed
from gpukiln.audit.elf import read_dynamic
from gpukiln.audit.elffile import Dynamic
from gpukiln.build.core_metadata import Metadata
from gpukiln.build.jobs import Job
from gpukiln.build.wheel import borrowing
from gpukiln.core.errors import UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import Cell
from gpukiln.toolchain import conda_gaps, conda_names, conda_packages, envs
from gpukiln.toolchain.requirements import compiles_for_conda


def check(job: Job, wheel: Path, metadata: Metadata, settings: Settings, reporter: Reporter) -> None:
    """Raise UnavailableError unless an environment from conda-forge has each library, with the symbols in use."""
    cell = job.cell
    matched = borrowing.matched_by_matrix(job)
    with zipfile.ZipFile(wheel) as opened:
        listed = wheel_reader.borrowed_libraries(opened)
    libraries = [library for library in listed if library.declared and library.package not in matched]
    if not libraries:
        return
    for library in libraries:
        if library.cxx:
            raise UnavailableError(
                f"it uses the C++ interface of {library.soname} in the wheel of {library.package}, "
                "which conda-forge builds with other compilers and libraries",
                _wheel_only(cell),
            )

    packages = {library.package for library in libraries}
    requirements = [each for each in metadata.requires if canonicalize_name(each.name) in packages]
    try:
        names = conda_names.checked_names(cell, requirements, (), settings)
    except UnavailableError as error:  # one whose library is linked cannot be left out
        fix = f"give its conda name under  conda: {{names: {{DEPENDENCY: NAME}}}}, or {_wheel_only(cell)}"
        raise UnavailableError(error.message, fix) from None
    specs = [*conda_names.specs(cell, requirements, names), *cell.package.conda.run_requires]
    prefix = _environment(specs, cell, settings, reporter)
    for library in libraries:
        _check_library(library, prefix, specs, cell)


def _environment(specs: Sequence[str], cell: Cell, settings: Settings, reporter: Reporter) -> Path:
    """A prefix with these packages, as a user of the cell's Python and CUDA would get them."""
    problem = [*specs, *envs.python_specs(cell.pythons[0]), f"cuda-version {cell.cuda_major}.*"]

    def make(scratch: Path, final: Path) -> None:
        (outcome,) = conda_packages.try_each([problem], settings, cuda=conda_gaps.NEWEST_CUDA, platform=cell.target)
        if isinstance(outcome, conda_packages.Conflict):
            raise UnavailableError(
                f"it links a dependency's library, and {conda_gaps.reason(outcome, cell.target)}",
                f"ask for a release that conda-forge has in build_requires, or {_wheel_only(cell)}",
            )
        conda_packages.install(outcome, scratch, settings, reporter, target=final)

    return envs.ensure(f"dependencies{cell.target.suffix}", [problem, settings.home], make, settings, reporter)


def _check_library(library: Borrowed, prefix: Path, specs: Sequence[str], cell: Cell) -> None:
    folders = [prefix / "lib"]
    if not compiles_for_conda(cell):  # the wheel's RPATH is kept, and searched first
        folders.insert(0, prefix / f"lib/python{cell.pythons[0]}/site-packages" / library.folder)
    copies = [folder / library.soname for folder in folders if (folder / library.soname).is_file()]
    asked = ", ".join(specs) or "nothing"
    if not copies:
        raise UnavailableError(
            f"it needs {library.soname} of {library.package}, "
            f"and what it asks of conda-forge ({asked}) puts none where it looks",
            f"add the package that has it under  conda: {{run_requires: [NAME]}}, or {_wheel_only(cell)}",
        )
    exports = (read_dynamic(copies[0]) or Dynamic()).exports
    missing = [symbol for symbol in library.symbols if symbol not in exports]
    if missing:
        raise UnavailableError(
            f"it uses {missing[0]}, which {library.soname} has in the wheel of {library.package}, "
            f"and lacks in conda-forge ({asked})",
            _wheel_only(cell),
        )


def _wheel_only(cell: Cell) -> str:
    return f"under {cell.package.name}, build the wheel alone:  formats: [wheel]"
