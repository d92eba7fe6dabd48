"""A job from start to end: check the files, install, run on each device, and write the results into dist."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gpukiln.core import files, holds
from gpukiln.core.errors import KilnError, NetworkError, UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.dist import gpu_fit
from gpukiln.model import facts
from gpukiln.model.machine import Machine, driver_meets
from gpukiln.model.manifest import Artifact, TestRun
from gpukiln.testing import installed_files, recording
from gpukiln.testing.driver_need import driver_libraries
from gpukiln.testing.environment import DRIVER, Device, Environment, Installer
from gpukiln.testing.suite import SuiteVerdict, Trial
from gpukiln.testing.work_items import WorkItem

GpuMode = Literal["auto", "required", "off"]


@dataclass(frozen=True)
class WorkItemRunner:
    installer: Installer
    machine: Machine
    gpu: GpuMode
    timeout: float
    settings: Settings
    reporter: Reporter
    _gpu_in_use: threading.Lock = field(default_factory=threading.Lock, init=False)

    def obstacle(self, artifact: Artifact) -> str:
        """Why the GPU tests cannot run here; empty if they can. They use the first visible GPU."""
        if self.gpu == "off":
            return "--gpu off"
        if artifact.platform != facts.host_platform().name:
            return f"it is for {artifact.platform}, and no GPU is used under emulation"
        if not self.machine.gpus:
            return self.machine.why_no_gpu
        gpu = self.machine.gpus[0]
        return gpu_fit.gpu_objection(artifact.audit, [gpu.sm], self.machine.driver)

    def test(self, job: WorkItem) -> tuple[TestRun, TestRun]:
        """The job's CPU run and its GPU run, both already recorded."""
        obstacle = self.obstacle(job.artifact)
        with workspace(job, self.settings, self.reporter) as scratch:
            log = scratch / "install.log"
            log.touch()
            try:
                environment, modules = self._install(job, scratch / "env", log, on_gpu=not obstacle)
            except NetworkError as error:  # which says nothing of the artifact, and so is not recorded
                fix = "check the network and the mirror settings; with no network, use --offline or --host-env"
                raise NetworkError(error.message, fix) from None
            except UnavailableError as gap:
                cpu_run = self._record(job, "cpu", SuiteVerdict("not run", gap.message))
                return cpu_run, self._record_no_gpu_run(job, obstacle or gap.message)
            except KilnError as error:
                cpu_run = self._record(job, "cpu", _failure(error), log)
                gpu_run = self._record_no_gpu_run(job, obstacle or "it was not installed")
                return cpu_run, gpu_run

            def attempt(device: Device) -> TestRun:
                trial = Trial(
                    job=job,
                    environment=environment,
                    modules=modules,
                    device=device,
                    scratch=scratch / device,
                    log=scratch / f"{device}.log",
                    timeout=self.timeout,
                )
                files.copy(log, trial.log)
                return self._record(job, device, self._run(trial), trial.log)

            cpu_run = attempt("cpu")
            if obstacle:
                return cpu_run, self._record_no_gpu_run(job, obstacle)
            return cpu_run, attempt("gpu")

    def _install(self, job: WorkItem, prefix: Path, log: Path, *, on_gpu: bool) -> tuple[Environment, tuple[str, ...]]:
        """Install the job's artifact at `prefix`. Gives the environment, and the modules to import in it."""
        self.reporter.progress(job.title, "installing")
        job.check_files()
        driver = self.machine.driver if on_gpu else None
        environment = self.installer.install(job, prefix, log, driver)
        expected = installed_files.site_files(job.file)
        installed_files.assert_installed(expected, environment.site, job.file.name)
        modules = job.artifact.test.imports or installed_files.top_modules(expected)
        from_driver = driver_libraries(job, environment)
        environment = replace(environment, left_to_host=tuple(sorted(from_driver - {DRIVER})))
        if job.artifact.audit.links_driver or DRIVER in from_driver:
            environment = self._with_driver(environment, job)
        return environment, modules

    def _with_driver(self, environment: Environment, job: WorkItem) -> Environment:
        """Let the CPU tests load an artifact that links the driver: with this machine's, or else with NVIDIA's stub."""
        driver, floor = self.machine.driver, job.artifact.audit.min_driver
        is_too_old = driver and floor and not driver_meets(driver, floor)
        if self.machine.driver_library and not is_too_old and not job.is_foreign:
            return replace(environment, driver_for_cpu=self.machine.driver_library)
        if stub := self.installer.driver_stub(job):
            return replace(environment, driver_for_cpu=stub, driver_is_stub=True)
        return replace(environment, lacks=(*environment.lacks, "NVIDIA's driver"))

    def _run(self, trial: Trial) -> SuiteVerdict:
        turn = self._gpu_in_use if trial.device == "gpu" else nullcontext()
        with turn:
            self.reporter.progress(trial.job.title, f"running the {trial.device.upper()} tests")
            try:
                return trial.run(self.settings)
            except KilnError as error:
                return _failure(error)

    def _record(self, job: WorkItem, device: Device, verdict: SuiteVerdict, log: Path | None = None) -> TestRun:
        run = TestRun(
            python=job.python,
            device=device,
            status=verdict.status,
            sha256=job.artifact.sha256,
            reason=verdict.reason,
            passed=verdict.cases.passed,
            failed=len(verdict.cases.failed),
            skipped=len(verdict.cases.skipped),
            lowest=job.lowest,
            emulated=job.is_foreign and device == "cpu",
        )
        if device == "gpu" and self.gpu != "off" and self.machine.gpus and not job.is_foreign:
            gpu = self.machine.gpus[0]
            run = replace(run, gpu=gpu.name, sm=gpu.sm, driver=self.machine.driver)
        return recording.record(job, run, verdict.cases, log)

    def _record_no_gpu_run(self, job: WorkItem, reason: str) -> TestRun:
        return self._record(job, "gpu", SuiteVerdict("not run", reason))


@contextmanager
def workspace(job: WorkItem, settings: Settings, reporter: Reporter) -> Iterator[Path]:
    """An empty folder for one job. Its name is fixed, so that the next run removes what a killed one left."""
    digest = files.digest(job.file, job.python, job.lowest)
    folder = holds.hold(settings.home / "work" / f"test-{digest[:12]}", settings.home)
    with files.locked(settings.home / "locks" / folder.name):
        files.remove(folder)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            files.remove(folder)
            reporter.progress(job.title, None)


def _failure(error: KilnError) -> SuiteVerdict:
    reason = error.message
    if error.fix:
        reason += f"\nfix: {error.fix}"
    return SuiteVerdict("failed", reason)
