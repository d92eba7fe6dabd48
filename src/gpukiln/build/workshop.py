"""What the cells of one run share: a work folder, an engine, toolchains and sdists, each made at first need."""

import dataclasses
import threading
import uuid
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import filelock

from gpukiln import facts, files, inside
from gpukiln.build import environment, probe, staging
from gpukiln.build.budget import Budget
from gpukiln.build.jobs import Job
from gpukiln.build.sandbox import Sandbox
from gpukiln.errors import KilnError
from gpukiln.model import Format, Matrix
from gpukiln.provision import engine, sdists
from gpukiln.provision.nccl_sources import Found
from gpukiln.provision.toolchain import Provisioner
from gpukiln.sources import archive

T = TypeVar("T")


class Workshop:
    """As a context manager it owns its folder, and on any exit leaves neither that nor a container behind."""

    def __init__(
        self, matrix: Matrix, provisioner: Provisioner, budget: Budget, static_nccl: Mapping[str, Found]
    ) -> None:
        self.matrix, self.provisioner, self.budget, self.static_nccl = matrix, provisioner, budget, static_nccl
        self.settings, self.reporter = provisioner.settings, provisioner.reporter
        self.folder = self.settings.home / "work" / uuid.uuid4().hex[:12]
        self._made: dict[str, Any] = {}
        self._making: dict[str, threading.Lock] = {}
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        self._exit.enter_context(files.locked(self.folder.with_suffix(".lock")))
        self._exit.callback(self._clear, self.folder)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def sandbox(
        self, job: Job, purpose: Format, objects: Path, member_wheels: list[Path], lasting: Path | None = None
    ) -> Sandbox:
        """The cell's container for this format, with a fresh folder of its own. A `lasting` one outlives the run."""
        cell, folder = job.cell, lasting or self.folder / job.cell.id / purpose
        toolchain = self.provisioner.toolchain(cell, job.wants[purpose], self.static_nccl.get(cell.cuda))
        if member_wheels:
            for wheel in member_wheels:
                with zipfile.ZipFile(wheel) as opened:
                    archive.unpack(archive.zip_entries(opened), folder.with_name("members"))
            toolchain = dataclasses.replace(
                toolchain, mounts={**toolchain.mounts, inside.MEMBERS: folder.with_name("members")}
            )
        writable = {inside.OBJECTS: objects, inside.SLOTS: (lasting or self.folder) / "slots"}
        for each in (folder, *writable.values()):
            each.mkdir(parents=True, exist_ok=True)
        found = self._once("engine", lambda: self._find_engine(job, toolchain.folders["base"]))
        env = environment.in_container(cell, self.matrix.source_date_epoch, self.budget.compilers)
        return Sandbox(found, toolchain, folder, writable, env, job.passed_env, _label(self.folder))

    def stage(self, job: Job, sandbox: Sandbox, project: Path, log: Path) -> list[archive.Entry]:
        """Unpack the package's sdist into `project`, set the sandbox up to compile it, and return its files."""
        cell, compilers = job.cell, self.budget.compilers
        sccache = probe.sccache_serves(cell, sandbox, compilers, self.settings, log)
        if not sccache:
            warning = f"sccache cannot serve CUDA {cell.cuda} with SM {cell.targets.cudaarchs()}: compiling without it"
            self._once(warning, lambda: self.reporter.warn(warning))
        sandbox.configure(cell, [], compilers, sccache=sccache)
        entries = list(archive.entries(self._sdist(job, sandbox, log)))
        archive.unpack(entries, project)
        locked = [
            self.provisioner.lock.pins(want)
            for role, want in job.wants["wheel"].items()
            if role in ("requires", "system")
        ]
        tree = sorted([*(entry.name for entry in entries), *(pin.name for pins in locked for pin in pins)])
        sandbox.configure(cell, tree, compilers, sccache=sccache)
        return entries

    def _sdist(self, job: Job, sandbox: Sandbox, log: Path) -> Path:
        package = job.cell.package
        if request := sdists.request_of(package):
            return sdists.fetch(package, self.provisioner.lock.sdists[request], self.settings, self.reporter)
        if package.sdist and package.sdist.file:
            if files.sha256_file(package.sdist.file) != job.sources.digest:
                raise KilnError(f"{package.sdist.file} changed during the build", "run the build again")
            return package.sdist.file
        target = self.folder / "sdists" / package.name
        return self._once(f"sdist {package.name}", lambda: staging.make_sdist(job.sources, sandbox, target, log))

    def _find_engine(self, job: Job, base: Path) -> engine.Engine:
        found = engine.find(self.provisioner, base, facts.PLATFORMS[job.cell.platform], self.matrix.image)
        self._made["engine"] = found
        for lock in (self.settings.home / "work").glob("*.lock"):  # a lock that is free is a killed run's
            try:
                with filelock.FileLock(lock, blocking=False):
                    self._clear(lock.with_suffix(""))
            except filelock.Timeout:
                continue
        return found

    def _clear(self, folder: Path) -> None:
        if found := self._made.get("engine"):
            found.remove_containers(_label(folder))
        files.remove(folder)
        files.remove(folder.with_suffix(".lock"))

    def _once(self, name: str, make: Callable[[], T]) -> T:
        """A failure is not remembered: the next cell tries for itself, and gets the error in its own log."""
        with self._making.setdefault(name, threading.Lock()):
            if name not in self._made:
                self._made[name] = make()
            result: T = self._made[name]
            return result


def _label(folder: Path) -> str:
    return f"gpukiln.run={folder.name}"
