"""One run in an installed environment: the import check, then the member's tests for one device, and the verdict."""

import json
import shlex
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gpukiln.core import files, process
from gpukiln.core.errors import CommandError
from gpukiln.core.package_files import GUEST
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.testing import installed_files, junit
from gpukiln.testing.environment import Device, Environment, variables
from gpukiln.testing.loading import LoadCheck
from gpukiln.testing.work_items import WorkItem

_PLUGIN = "gpukiln_inside"
_SEVERAL_GPUS = "multi_gpu"
_LONGEST_CAUSE = 2000
_NOTHING_COLLECTED = 5  # pytest's exit status
_NO_SUCH_LIBRARY = "cannot open shared object file"
_FOREIGN_PROGRAM = "Exec format error"  # under emulation, the only program of that platform that starts is Python
_ABSENT = (_NO_SUCH_LIBRARY, "ModuleNotFoundError")  # how a missing dependency shows
_UNLINKED = (*_ABSENT, "undefined symbol", "SyntaxError")  # what no driver would mend


@dataclass(frozen=True)
class SuiteVerdict:
    status: Literal["passed", "failed", "not run"]
    reason: str = ""
    cases: junit.Cases = field(default_factory=junit.Cases)


@dataclass(frozen=True)
class Trial:
    job: WorkItem
    environment: Environment
    modules: tuple[str, ...]
    device: Device
    scratch: Path
    log: Path
    timeout: float

    def run(self, settings: Settings) -> SuiteVerdict:
        env = variables(self.environment, self.device, self.scratch, settings)
        env |= self._set_up_plugin()
        try:
            verdict = self._check_imports(env) or self._check_loading(env) or self._run_tests(env)
        except CommandError as error:  # out of time, or no such command
            verdict = SuiteVerdict("failed", error.message)
        problems = [note["problem"] for note in self._notes() if "problem" in note]
        if problems and verdict.status != "failed":
            verdict = replace(verdict, status="failed", reason=problems[0])
        if self.environment.remark:
            return replace(verdict, reason="; ".join(filter(None, [verdict.reason, self.environment.remark])))
        if self.environment.borrowed:
            return self._with_host_named(verdict)
        return verdict

    def _with_host_named(self, verdict: SuiteVerdict) -> SuiteVerdict:
        """The verdict, with a reason that says that it was reached in a borrowed environment."""
        reason = "in the host's environment"
        if self.environment.lacks:
            reason += f", which lacks {', '.join(self.environment.lacks)}"
        if verdict.reason:
            reason = f"{verdict.reason}; {reason}"
        return replace(verdict, reason=reason)

    def _set_up_plugin(self) -> dict[str, str]:
        """Copy gpukiln's pytest plugin to the scratch folder, and give the variables that load and instruct it."""
        folder = self.scratch / "plugin"
        files.copy(GUEST / "pytest_plugin.py", folder / f"{_PLUGIN}.py")
        marker = self.job.artifact.test.gpu_marker
        orders = {
            "notes": str(self.scratch / "notes"),
            "modules": self.modules,
            "markers": [marker, _SEVERAL_GPUS] if marker else [],
            "libraries": [] if self.environment.borrowed else _nvidia_libraries(),
        }
        options = [
            "-p",
            _PLUGIN,
            f"--junitxml={self.scratch / 'junit.xml'}",
            f"--basetemp={self.scratch / 'tmp'}",
        ]
        return {
            "GPUKILN_TEST": json.dumps(orders),
            "PYTHONPATH": str(folder),
            "PYTEST_ADDOPTS": shlex.join(options),  # which also reaches a pytest that test.command starts
        }

    def _execute(self, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> process.Completed:
        return process.run(command, env=env, cwd=cwd, log=self.log, timeout=self.timeout, check=False)

    def _check_imports(self, env: Mapping[str, str]) -> SuiteVerdict | None:
        """Import the artifact's modules. Gives a verdict only if that fails."""
        command = [str(self.environment.python), "-X", "faulthandler", "-m", _PLUGIN]
        result = self._execute(command, env, cwd=Path(env["HOME"]))
        if result.returncode == 0:
            return None
        _, _, cause = result.output.strip().rpartition("\n")
        if result.returncode < 0 or not cause:
            cause = _ending(result.returncode)
        reason = f"the import failed: {cause[-_LONGEST_CAUSE:]}"
        if self._hosts_fault(cause):
            return SuiteVerdict("not run", reason)
        if self.device == "cpu" and self.environment.driver_is_stub and not any(sign in cause for sign in _UNLINKED):
            return SuiteVerdict("not run", f"with only a stub of NVIDIA's driver, {reason}")
        return SuiteVerdict("failed", reason)

    def _check_loading(self, env: Mapping[str, str]) -> SuiteVerdict | None:
        """Load every library, and import in both orders. Gives a verdict only if that fails."""
        if self.device == "gpu":
            return None
        execute = partial(self._execute, env=env, cwd=Path(env["HOME"]))
        for complaint in LoadCheck(self.job, self.environment, self.modules, self.scratch, execute).complaints():
            if not self._hosts_fault(complaint):
                return SuiteVerdict("failed", complaint[:_LONGEST_CAUSE])
            with self.log.open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"not held against the artifact: {complaint}\n")
        return None

    def _hosts_fault(self, error: str) -> bool:
        """Whether something was not found that is the host's to provide, or that the environment is known to lack."""
        from_host = (*self.job.artifact.audit.from_host, *self.environment.left_to_host)
        if any(f"{soname}: {_NO_SUCH_LIBRARY}" in error for soname in from_host):
            return True
        if self.job.is_foreign and _FOREIGN_PROGRAM in error:
            return True
        return bool(self.environment.lacks) and any(sign in error for sign in _ABSENT)

    def _run_tests(self, env: Mapping[str, str]) -> SuiteVerdict:
        settings = self.job.artifact.test
        if not self.job.has_tests:
            return self._imports_only("the package has no tests")
        if self.device == "cpu" and not settings.gpu_marker:
            return self._imports_only("every test needs a GPU")
        folder = self._unpack_suite()
        command = settings.command or self._pytest_command(folder)
        status = self._execute(command, env, cwd=folder).returncode
        cases = junit.read(self.scratch / "junit.xml")
        if cases is not None:
            return self._judge(status, cases)
        if settings.command and status == 0 and not self._notes():  # no notes: the command started no pytest
            return SuiteVerdict("passed")
        return SuiteVerdict("failed", f"the tests ended with no report: {_ending(status)}")

    def _unpack_suite(self) -> Path:
        """Make the folder in which the tests run."""
        folder = self.scratch / "suite"
        folder.mkdir()
        files.write(self.scratch / "pytest.ini", "[pytest]\n")  # ends pytest's search through the folders above
        if suite := self.job.artifact.suite:
            installed_files.unpack_suite(self.job.dist / suite, folder)
        return folder

    def _pytest_command(self, folder: Path) -> list[str]:
        command = [str(self.environment.python), "-m", "pytest", "-ra", f"--rootdir={folder}"]
        for source in self.job.artifact.test.sources:
            if source.endswith(".py") or (folder / source).is_dir():
                command.append(source)
        return command

    def _judge(self, status: int, cases: junit.Cases) -> SuiteVerdict:
        """The verdict on a pytest that ended with `status` and reported `cases`."""
        if cases.failed and all(map(self._hosts_fault, cases.errors())):  # a package may load its libraries late
            return SuiteVerdict("not run", cases.first_complaint())
        if cases.failed:
            return SuiteVerdict("failed", cases.first_complaint(), cases)
        if status not in (0, _NOTHING_COLLECTED):
            return SuiteVerdict("failed", f"the tests ended badly: {_ending(status)}", cases)
        if cases.passed:
            return SuiteVerdict("passed", "", cases)
        if self._all_are_for_the_other_device():
            if self.device == "cpu":
                return self._imports_only("every test needs a GPU")
            return SuiteVerdict("not run", f"no test has the marker {self.job.artifact.test.gpu_marker}")
        if cases.skipped:
            return SuiteVerdict("failed", f"no test ran: all were skipped ({cases.first_complaint()})", cases)
        return SuiteVerdict("failed", "no test ran: the suite has none", cases)

    def _all_are_for_the_other_device(self) -> bool:
        for note in self._notes():
            if "selected" in note:
                return bool(note.get("others")) and not note["selected"]
        return False

    def _imports_only(self, why: str) -> SuiteVerdict:
        """The verdict where only the import ran. That shows that the libraries load, and nothing of their kernels."""
        if self.device == "gpu":
            return SuiteVerdict("not run", why)
        if not self.modules:
            return SuiteVerdict("failed", f"no test ran: {why}, and there is no module to import; set test.imports")
        return SuiteVerdict("passed", f"only imported: {why}")

    def _notes(self) -> Sequence[dict[str, Any]]:
        """What the plugin has written down so far."""
        file = self.scratch / "notes"
        if not file.is_file():
            return []
        lines = file.read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]


def _nvidia_libraries() -> list[str]:
    """The names of NVIDIA's runtime libraries without their versions, such as libcudart.so."""
    names = set()
    for library in facts.LIBRARIES:
        for soname in library.sonames:
            stem, _, _ = soname.partition(".so")
            names.add(f"{stem}.so")
    return sorted(names)


def _ending(status: int) -> str:
    """How a process ended, in words."""
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status} ({signal.strsignal(-status)})"
