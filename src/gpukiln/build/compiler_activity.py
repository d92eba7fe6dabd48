"""What the compilers of one container are doing, from the events that their wrappers write as they go."""

import ast
import posixpath
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build.growing_file import GrowingFile
from gpukiln.guest.compiler import arguments, trials
from gpukiln.guest.compiler.cell import ACTIVITY

_MOST_FAILURES = 100
_NO_FILE = ("-", "/dev/null", "__cmake_determine_cuda")


@dataclass(frozen=True)
class Call:
    """One call of nvcc or GCC on a file."""

    is_nvcc: bool
    file: str  # its first source, or else what it links
    compiles: bool  # and does not only link or preprocess
    is_trial: bool  # the build tries the compiler out, on a file that is not the project's


@dataclass(frozen=True)
class Failure:
    call: Call
    status: int
    output: str  # not masked


class CompilerActivity:
    """`folder` is the one that is mounted at container_paths.RUN. `update` takes in what has happened since."""

    def __init__(self, folder: Path) -> None:
        self.compiled = 0  # sources that are done, replayed ones too
        self.compiled_by_nvcc = 0
        self.first_kernel = ""  # the first of those that nvcc did
        self.host_code_begun = False
        self.nvcc_called = False  # on one of the project's own files
        self.failures: list[Failure] = []
        self._project = folder / "project"
        self._events = GrowingFile(folder / ACTIVITY)
        self._waiting: dict[int, Call] = {}  # by the wrapper's process id
        self._running: dict[int, Call] = {}

    @property
    def running(self) -> list[Call]:
        """The calls on the project's own files that a real compiler is at, the oldest first."""
        return [call for call in self._running.values() if not call.is_trial]

    @property
    def own_failure(self) -> Failure | None:
        """The first call on one of the project's own files that failed."""
        return next((failure for failure in self.failures if not failure.call.is_trial), None)

    def update(self) -> None:
        for line in self._events.new_lines():
            try:
                self._take(*ast.literal_eval(line))
            except (SyntaxError, ValueError, TypeError):  # a killed wrapper may leave half a line
                continue

    def _take(self, event: str, process: int, detail: object) -> None:
        match event, detail:
            case "called", [str(folder), str(tool), list(words)]:
                self._running.pop(process, None)
                if call := self._read_call(folder, tool == "nvcc", words):
                    self._waiting[process] = call
                    self._note_call(call)
            case "running", _ if process in self._waiting:
                self._running[process] = self._waiting[process]
            case "ended", [int(status), str(output)] if process in self._waiting:
                self._running.pop(process, None)
                self._note_end(self._waiting.pop(process), status, output)

    def _note_call(self, call: Call) -> None:
        if call.is_trial or not call.compiles:
            return
        if call.is_nvcc:
            self.nvcc_called = True
        else:
            self.host_code_begun = True

    def _note_end(self, call: Call, status: int, output: str) -> None:
        if status:
            if len(self.failures) < _MOST_FAILURES or not (call.is_trial or self.own_failure):
                self.failures.append(Failure(call, status, output))
            return
        self.failures = [failure for failure in self.failures if failure.call != call]  # a second try has worked
        if call.compiles and not call.is_trial:
            self.compiled += 1
            if call.is_nvcc:
                self.compiled_by_nvcc += 1
                self.first_kernel = self.first_kernel or call.file

    def _read_call(self, folder: str, is_nvcc: bool, words: list[str]) -> Call | None:
        """None for a call with no input, which only asks a question."""
        options = arguments.parse(words, nvcc=is_nvcc)
        inputs = arguments.input_files(options)
        if not inputs:
            return None
        sources = [name for name in inputs if name.endswith(arguments.SOURCES)]
        if not sources and arguments.having(options, "-x", "--x"):
            sources = inputs
        outputs = [option.value for option in arguments.having(options, *arguments.OUTPUT_FLAGS)]
        first_input = (sources or inputs)[0]
        path = posixpath.normpath(posixpath.join(folder, first_input))

        file = path.removeprefix("/project/")
        if outputs and not sources:
            file = posixpath.basename(outputs[0])
        has_no_result = any(name in _NO_FILE for name in sources or inputs) or "/dev/null" in outputs
        return Call(
            is_nvcc=is_nvcc,
            file=file,
            compiles=bool(sources) and not arguments.having(options, *arguments.ONLY_READING),
            is_trial=has_no_result or trials.is_made_for_a_trial(path, self._project),
        )
