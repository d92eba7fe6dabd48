"""Gaps in conda-forge. Each makes what needs it unavailable, and stops nothing else. A network failure is no gap."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from packaging.requirements import Requirement

from gpukiln.core import files, holds
from gpukiln.core.errors import NetworkError, UnavailableError
from gpukiln.core.settings import Settings
from gpukiln.model import Cell, facts
from gpukiln.toolchain import conda_names, conda_packages, envs
from gpukiln.toolchain.conda_packages import Conflict
from gpukiln.toolchain.requirements import EnvRequest

# The driver that the solver is told of. Builds need none, so none may hold the solver back.
NEWEST_CUDA = max(facts.RELEASES, key=facts.version_key)
_SECONDS_A_GAP_IS_BELIEVED = 24 * 60 * 60


def reason(conflict: Conflict, platform: facts.Platform = facts.BUILD_PLATFORM) -> str:
    """A conflict in words. The solver's own may hold addresses, which a lock must not."""
    *others, last = conflict.specs
    if platform.is_cross_built:
        last += f" for {platform.conda_subdir}"
    if not others:
        return f"conda-forge has no {last}"
    return f"conda-forge has no {last} that goes with {' and '.join(others)}"


def check_environments(requests: Iterable[EnvRequest], gaps: Mapping[EnvRequest, str]) -> None:
    """Raise UnavailableError if one of the environments is among a lock's gaps."""
    for request in requests:
        if request in gaps:
            raise UnavailableError(
                gaps[request],
                "choose other versions, or leave this out with exclude; once conda-forge has it, "
                "run gpukiln lock --upgrade",
            )


def check_dependencies(
    cell: Cell, requires: Sequence[Requirement], members: Collection[str], settings: Settings
) -> None:
    """Raise UnavailableError unless conda-forge has what a conda package with these requirements would need to run.

    The answer is remembered, so that a later build needs no network.
    """
    guessed = conda_names.guessed_names(cell, requires)
    taken_on_trust = conda_names.certain_names(cell, members)
    to_check = [requirement for requirement in requires if conda_names.key(requirement) not in taken_on_trust]
    if guessed.keys() <= taken_on_trust:
        return

    beside = _always_beside(cell)
    question = files.digest(cell.platform, beside, conda_names.specs(cell, to_check, guessed))
    gap = _remembered(question, partial(_find_gap, cell, to_check, beside, settings), settings)
    if gap:
        raise UnavailableError(
            gap,
            f'under {cell.package.name}, give the dependency\'s conda name, or "" to leave it out:  '
            "conda: {names: {DEPENDENCY: NAME}}; or set formats: [wheel]",
        )


def check_libraries(cell: Cell, specs: Sequence[str], settings: Settings) -> None:
    """Raise UnavailableError unless conda-forge has these releases of NVIDIA's libraries for the cell's CUDA major."""
    problem = [f"cuda-version {cell.cuda_major}.*", *specs]
    gap = _remembered(files.digest(cell.platform, problem), partial(_conflict_in, problem, cell, settings), settings)
    if gap:
        raise UnavailableError(gap, f"under {cell.package.name}, set formats: [wheel]")


def lacks_cuda(cell: Cell, settings: Settings) -> bool:
    """Whether the channel has no CUDA at all for the cell's platform, as a mirror that copies only part of it may."""
    problem = ["cuda-cudart"]
    find_gap = partial(_conflict_in, problem, cell, settings)
    return bool(_remembered(files.digest(cell.platform, problem), find_gap, settings))


def _remembered(question: str, find_gap: Callable[[], str], settings: Settings) -> str:
    """The gap that was last found for a question, or "" for none. It is looked for again when it is old."""
    note = holds.hold(settings.home / "repodata", settings.home) / "gaps" / question[:32]
    gap = note.read_text("utf-8") if note.exists() else None
    if gap is None or (gap and time.time() - note.stat().st_mtime > _SECONDS_A_GAP_IS_BELIEVED):
        try:
            gap = find_gap()
        except NetworkError:
            if gap is None:
                raise
        else:
            files.write(note, gap)
            note.touch()
    return gap or ""


def _always_beside(cell: Cell) -> list[str]:
    """What is installed with the cell's conda package, whatever the project requires."""
    specs = [f"cuda-version {cell.cuda_major}.*"]
    if cell.package.abi == "cpython":
        specs += envs.python_specs(cell.pythons[0])
    if cell.torch:
        specs.append(f"pytorch {cell.torch}.* cuda*")
    return specs


def _find_gap(cell: Cell, requires: Sequence[Requirement], beside: list[str], settings: Settings) -> str:
    """Why the requirements cannot be installed, or "" if they can."""
    try:
        names = conda_names.checked_names(cell, requires, (), settings)
    except UnavailableError as error:
        return error.message
    return _conflict_in([*beside, *conda_names.specs(cell, requires, names)], cell, settings)


def _conflict_in(specs: Sequence[str], cell: Cell, settings: Settings) -> str:
    (outcome,) = conda_packages.try_each([specs], settings, cuda=NEWEST_CUDA, platform=cell.target)
    return reason(outcome, cell.target) if isinstance(outcome, Conflict) else ""
