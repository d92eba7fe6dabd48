"""Provisioning: from a job to a container that has its toolchain."""

import dataclasses
import threading
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path

from gpukiln.build.cache.shared import writable_folder
from gpukiln.build.container import build_env, engine, frontend, requirement_wheels
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.downloads import proxy_setup, serving
from gpukiln.build.jobs import Job
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.work_folder import WorkFolder
from gpukiln.core import files
from gpukiln.guest import container_paths
from gpukiln.guest.network import places
from gpukiln.model import Cell, Format, Matrix, facts
from gpukiln.sources import archive
from gpukiln.toolchain import built_first
from gpukiln.toolchain.provision import Provisioner, Toolchain


class ContainerMaker:
    """Makes the containers of one run. It looks for an engine only when the first is asked for."""

    def __init__(
        self,
        matrix: Matrix,
        provisioner: Provisioner,
        static_nccl: NcclArchives,
        work: WorkFolder,
        compilers: int,
    ) -> None:
        self._matrix = matrix
        self._provisioner = provisioner
        self._static_nccl = static_nccl
        self._work = work
        self._compilers = compilers
        self._engine: engine.Engine | None = None
        self._finding_engine = threading.Lock()

    def make(
        self,
        job: Job,
        purpose: Format,
        member_wheels: Sequence[Path] = (),
        lasting: Path | None = None,
        log: Path | None = None,
    ) -> CellContainer:
        """Make the cell's container for this format, with a fresh folder. A `lasting` folder outlives the run.

        `log` gets the output of any build requirement that must be built first.
        """
        folder = lasting or self._work.path / job.cell.id / purpose
        slots = (lasting or self._work.path) / "slots"
        return self._make(job, purpose, member_wheels, folder, slots, log)

    def _make(
        self, job: Job, purpose: Format, member_wheels: Sequence[Path], folder: Path, slots: Path, log: Path | None
    ) -> CellContainer:
        cell = job.cell
        requests = job.env_requests[purpose]
        objects = writable_folder(self._provisioner.settings, job.objects)

        static_nccl = self._static_nccl.for_cell(cell)
        built = [self._wheel_of(each, job, log) for each in built_first.of(cell, requests, self._provisioner.lock)]
        toolchain = self._provisioner.toolchain(cell, requests, static_nccl, built)
        if member_wheels:
            toolchain = _with_members(toolchain, member_wheels, folder.with_name("members"))
        for writable in (folder, objects, slots):
            writable.mkdir(parents=True, exist_ok=True)
        if "requires" in requests:
            frontend.install(cell, folder, job.project.build_requires + cell.package.build_requires)

        env = build_env.in_container(cell, self._matrix.source_date_epoch, self._compilers)
        if "cuda" in toolchain.folders:  # else it only repacks a wheel, and runs none of the project's scripts
            toolchain = self._with_downloads(toolchain, cell, folder)
            env = proxy_setup.with_variables(env)
        return CellContainer(
            engine=self._find_engine(job, toolchain.folders["base"]),
            toolchain=toolchain,
            folder=folder,
            writable={container_paths.OBJECTS: objects, container_paths.SLOTS: slots},
            env=env,
            secret_env=job.passed_env,
            label=self._work.label,
        )

    def _wheel_of(self, requirement: built_first.Requirement, dependent: Job, log: Path | None) -> Path:
        job = dataclasses.replace(
            dependent,
            cell=requirement.cell,
            project=requirement.project,
            env_requests={"wheel": requirement.requests},
            passed_env={},
        )
        folder = self._work.path / "requirements" / uuid.uuid4().hex[:12]  # several cells may be at the same one

        def make_container() -> CellContainer:
            return self._make(job, "wheel", (), folder, self._work.path / "slots", log)

        try:
            return requirement_wheels.wheel(
                requirement, make_container, self._matrix, self._provisioner, self._compilers, log or folder / "log"
            )
        finally:
            files.remove(folder)

    def _with_downloads(self, toolchain: Toolchain, cell: Cell, folder: Path) -> Toolchain:
        """Add the proxy and the package's downloads to the mounts."""
        provisioner = self._provisioner
        proxy = proxy_setup.folder(toolchain.folders["base"], provisioner.settings, provisioner.reporter)
        downloads = serving.prepare(cell.package, provisioner, folder)
        return dataclasses.replace(toolchain, mounts={**toolchain.mounts, places.HOME: proxy, **downloads})

    def _find_engine(self, job: Job, base: Path) -> engine.Engine:
        platform = facts.BUILD_PLATFORM

        def compilers() -> Path:
            return self._provisioner.cuda_env(job.env_requests["wheel"], base, job.cell.target)

        with self._finding_engine:
            if not self._engine:
                needs = engine.Needs(self._provisioner, base, platform, self._matrix.image, self._work.path, compilers)
                self._engine = engine.find(needs)
                self._work.clear_with(self._engine)
            return self._engine


def _with_members(toolchain: Toolchain, wheels: Sequence[Path], site: Path) -> Toolchain:
    """Unpack other members' wheels into `site`, and add that folder to the mounts."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as opened:
            archive.unpack(archive.zip_entries(opened), site)
    mounts = {**toolchain.mounts, container_paths.MEMBERS: site}
    return dataclasses.replace(toolchain, mounts=mounts)
