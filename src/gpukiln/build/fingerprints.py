"""Fingerprints: for each of a job's formats, one digest of everything that decides the artifact's bytes."""

import dataclasses
from collections.abc import Mapping, Sequence

from gpukiln.build.jobs import Job
from gpukiln.build.tool_digest import tool_digest
from gpukiln.core import files
from gpukiln.model import Cell, Format, Matrix
from gpukiln.toolchain import built_first, remote_locking
from gpukiln.toolchain.lock import Lock
from gpukiln.toolchain.pins import NcclPin
from gpukiln.toolchain.requirements import EnvRequest, Role


class Fingerprinter:
    """Works out the fingerprints of one matrix's jobs. `static_nccl` has the archive's pin by Cell.cuda_key."""

    def __init__(
        self,
        matrix: Matrix,
        locked: Lock,
        recipes: Mapping[str, str],
        static_nccl: Mapping[str, NcclPin],
    ) -> None:
        self._matrix = matrix
        self._lock = locked
        self._recipes = recipes
        self._static_nccl = static_nccl
        self._env_digests: dict[EnvRequest, str] = {}

    def stamp(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs with their fingerprints filled in. `jobs` must have each job's members before it."""
        stamped: dict[str, Job] = {}
        for job in jobs:
            members = tuple(stamped[member.cell.id] for member in job.members)
            stamped[job.cell.id] = self._stamp(job, members)
        return list(stamped.values())

    def _stamp(self, job: Job, members: tuple[Job, ...]) -> Job:
        wheel = self._of_wheel(job, members)
        fingerprints: dict[Format, str] = {"wheel": wheel}
        if "conda" in job.env_requests:
            environments = self._of_environments(job.cell, job.env_requests["conda"])
            fingerprints["conda"] = files.digest(wheel, environments, self._recipes)
        return dataclasses.replace(job, members=members, fingerprints=fingerprints)

    def _of_wheel(self, job: Job, members: tuple[Job, ...]) -> str:
        options = [
            self._matrix.naming,
            self._matrix.source_date_epoch,
            self._matrix.image,
            job.nightly,
            job.post,
            job.renames,
            job.passed_env,
        ]
        static_nccl = None
        if job.cell.nccl == "static":
            static_nccl = self._static_nccl.get(job.cell.cuda_key)
        return files.digest(
            tool_digest(),
            job.sources.state,
            job.sources.history,
            _without_place_and_formats(job.cell),
            remote_locking.pins_of(job.cell.package, self._lock.remote),
            options,
            self._of_environments(job.cell, job.env_requests["wheel"]),
            static_nccl,
            [member.fingerprints["wheel"] for member in members],
        )

    def _of_environments(self, cell: Cell, requests: Mapping[Role, EnvRequest]) -> list[object]:
        digests = {role: self._of_environment(request) for role, request in requests.items()}
        built = [of_requirement(each, self._matrix, self._lock) for each in built_first.of(cell, requests, self._lock)]
        return [digests, built]

    def _of_environment(self, request: EnvRequest) -> str:
        if request not in self._env_digests:
            hashes = [pin.sha256 for pin in self._lock.pins(request)]
            self._env_digests[request] = files.digest(hashes)
        return self._env_digests[request]


def of_requirement(requirement: built_first.Requirement, matrix: Matrix, locked: Lock) -> str:
    """The fingerprint of the wheel of a build requirement that has only an sdist."""
    parts: list[object] = [tool_digest(), matrix.image, matrix.source_date_epoch]
    for each in (requirement, *built_first.behind(requirement.cell, requirement.requests, locked)):
        environments = {role: [pin.sha256 for pin in locked.pins(request)] for role, request in each.requests.items()}
        parts += [each.cell, each.sdist.sha256, environments]
    return files.digest(parts)


def _without_place_and_formats(cell: Cell) -> Cell:
    """Drop what makes no difference to a wheel: where its sources and patches lie, and which formats are built.

    Pins stand for its downloads and its repository, whose addresses may hold credentials that change.
    """
    package = dataclasses.replace(cell.package, path=None, sdist=None, git=None, patches=(), downloads=())
    return dataclasses.replace(cell, package=package, formats=())
