"""A cell's build environment for the user's own commands: in the tree of its failed build, or in a fresh one."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build import budget, check_platform, diagnose
from gpukiln.build.cache.shared import Shared
from gpukiln.build.cache.store import Store
from gpukiln.build.container import wrapper_settings
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.failed_trees import FailedTree, FailedTrees
from gpukiln.build.jobs import Job
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.planner import Planner
from gpukiln.build.run_resources import RunResources, open_resources
from gpukiln.core import files, process
from gpukiln.core.errors import CommandError, KilnError
from gpukiln.core.package_files import GUEST
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.guest.network import places
from gpukiln.model import Cell, Matrix
from gpukiln.toolchain import conda_gaps, lock

_FIRST_PROCESS = "attend.py"
_LIFELINE = "attended.lock"


@dataclass(frozen=True)
class Shell:
    container: CellContainer
    workdir: str
    failure: FailedTree | None  # None in a fresh tree
    is_outdated: bool = False  # the sources or the settings have changed since that failure

    def run(self, command: Sequence[str], *, in_terminal: bool, to_stderr: bool = False) -> int:
        """Run a command on this process's own input and output, and return its exit status."""
        folder = self.container.folder
        files.copy(GUEST / _FIRST_PROCESS, folder / _FIRST_PROCESS)
        first_process = [
            f"{container_paths.BASE}/bin/python",
            "-IS",
            f"{container_paths.RUN}/{_FIRST_PROCESS}",
            f"{container_paths.RUN}/{_LIFELINE}",
            places.START,
        ]
        options = ["--interactive", f"--workdir={self.workdir}"]
        if in_terminal:
            options.append("--tty")
        on_host = self.container.command([*first_process, *command], *options)
        try:
            with files.locked(folder / _LIFELINE):
                return process.attached(on_host, self.container.host_env(), to_stderr=to_stderr)
        finally:
            self.container.reclaim()


@contextmanager
def opened(matrix: Matrix, cell: Cell, settings: Settings, reporter: Reporter, *, fresh: bool) -> Iterator[Shell]:
    """Set the cell's environment up for the block. With `fresh`, the tree of a failed build is passed over."""
    check_platform()
    locked = lock.current(matrix, settings, reporter)
    planner = Planner(matrix, locked, matrix.root / "dist", None, settings, reporter)
    job = planner.jobs([cell])[-1]
    failure = None if fresh else FailedTrees(matrix.file, settings.home).find(job)
    purpose = failure.purpose if failure and failure.purpose in job.env_requests else "wheel"
    conda_gaps.check_environments(job.env_requests[purpose].values(), locked.gaps)
    member_wheels = _member_wheels(job, settings, reporter)
    static_nccl = NcclArchives.acquire([cell], planner, reporter)
    limits = budget.of_this_machine(None)

    with open_resources(planner, static_nccl, limits, reporter) as resources:
        container = resources.containers.make(job, purpose, member_wheels)
        if failure:
            wrapper_settings.write(cell, container, limits.compilers, verify=False)
            is_outdated = failure.fingerprint != job.fingerprints["wheel"]
            yield Shell(_with_mounts(container, dict(failure.mounts)), failure.workdir, failure, is_outdated)
        else:
            _unpack_sources(job, container, resources)
            yield Shell(_with_mounts(container, {"/project": container.project}), "/project", None)


def _member_wheels(job: Job, settings: Settings, reporter: Reporter) -> list[Path]:
    store = Store(Shared(settings, reporter), reporter)
    wheels = []
    for member in job.members:
        stored = store.get(member.fingerprints["wheel"])
        if not stored:
            raise KilnError(
                f"{job.cell.id} is built against {member.cell.id}, which has not been built as it is now",
                f"first run gpukiln build --only {member.cell.id}",
            )
        wheels.append(stored.artifact_file)
    return wheels


def _unpack_sources(job: Job, container: CellContainer, resources: RunResources) -> None:
    try:
        resources.stager.stage(job, container, container.project, log=container.folder / "sdist.log")
    except CommandError as error:
        raise diagnose.explain(error, job.cell, left_out=(), container=container) from None


def _with_mounts(container: CellContainer, mounts: dict[str, Path]) -> CellContainer:
    return dataclasses.replace(container, writable={**container.writable, **mounts})
