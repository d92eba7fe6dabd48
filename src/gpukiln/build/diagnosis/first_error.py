"""Finding the first real error of a failed build: the one that the others only pass on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpukiln.build import log_search
from gpukiln.build.compiler_activity import Failure
from gpukiln.build.log_search import Pattern, line_with
from gpukiln.core.errors import CommandError
from gpukiln.guest import container_paths

_LINES_OF_AN_ERROR = 10
_LAST_WORDS = 5  # lines
_LONGEST_LINE = 400
_OWN_NOTE = "== "  # gpukiln notes each compile in the log as it ends, which may be in the middle of a traceback
_KILLED = 137  # the exit status after SIGKILL

_COMPILERS = Pattern(
    r"(?!collect2|cibuildwheel|-- |.*arning:.*error)"
    r"(?:.*[:)] ?(?:fatal |catastrophic |internal compiler )?error(?: #\S+)? ?:"
    r"| *(?:nvcc|ptxas|nvlink|fatbinary)\b.*\b(?:fatal|error) +:).*",
    words={"error": r"(?: #\S+)? *:", "fatal ": " *:"},
)
_LINKER = line_with(
    "undefined reference to",
    "ld: cannot find",
    "multiple definition of",
    "relocation truncated to fit",
    "offset overflow in",
)
_NO_MEMORY = line_with("virtual memory exhausted", "out of memory allocating", "ERROR: out of memory")
# In order of trust. Each of these beats the exception that a build script raises because of it.
_OF_TOOLS = (
    _COMPILERS,
    _LINKER,
    _NO_MEMORY,
    Pattern(r"CMake Error.*(?:\n+  .*){0,14}", words={"CMake Error": ""}),
    Pattern(
        r"(?:\S*meson\.build:\S*|ERROR: Unknown compiler).*", words={"meson.build:": r"\S* ERROR", "Unknown c": ""}
    ),
    Pattern(r"\S+\.p(?:yx|xd|xi):\d+:\d+: .*", words={".pyx:": "", ".pxd:": "", ".pxi:": ""}),  # Cython's
)
_EXCEPTION_ANYWHERE = Pattern(
    r"(?!subprocess\.|SystemExit|\S*BuildScriptException)[\w.]*(?:Error|Exception): .*(?:\n  .*){0,8}",
    words={"Error: ": "", "Exception: ": ""},
)
# The command that Ninja names, and the output of that.
_NINJA_FAILURE = re.compile(r"^(FAILED: .*)\n.*\n((?:(?!\[\d+/\d+\] |ninja: ).*\n)*)", re.MULTILINE)

_TRACEBACK = re.compile(
    r"""
    ^Traceback\ \(most\ recent\ call\ last\):\n
    (?P<frames> (?:[ ].*\n)+ )
    (?P<exception> \S.* (?:\n(?!Traceback\ |ERROR\ |TIP\ |[ ]*\+\ ).+){0,8} )
    """,
    re.MULTILINE | re.VERBOSE,
)
_CHAINED = re.compile(r"\s*(During handling of the above exception|The above exception was the direct cause).*\s*")
# What tools and scripts print when all that they know is that another program has failed.
_PASSES_ON = re.compile(
    r"""
    (subprocess\.)?CalledProcessError | SystemExit | \S*BuildScriptException
    | .*Error\ compiling\ objects\ for\ extension
    | .*command\ .*\ failed\ with\ exit\ (code|status)
    | .*Command\ .*\ (returned\ non-zero|failed\ with\ code)
    | error:\ before_build\ failed
    | ninja:\ build\ stopped
    | g?make(\[\d+\])?:\ (\*\*\*\ (\[.*\]\ Error|Waiting)|Leaving|Entering)
    | collect2:\ error | compilation\ terminated
    | \*\*\*\ CMake\ \w+\ failed
    | (ERROR\ Backend\ subprocess|TIP\ |During\ handling|The\ above\ exception)
    """,
    re.VERBOSE,
)
_PROGRESS = re.compile(r"\* [A-Z]|(running|creating|copying|writing|reading|adding|building) |\[\d+/\d+\] |-- ")
_CIBUILDWHEEL_RUNS = "\n    + "  # and the command
_SETUPTOOLS_ERROR = re.compile(r"^error(?: in .* command)?: .*(?:\n  (?! *\+ ).*){0,8}", re.MULTILINE)
_COMPLAINS = re.compile(
    r": ((command )?not found|No such file or directory|Exec format error)$|^fatal: |\*\*\* No |\bKilled\b"
)


@dataclass(frozen=True)
class FirstError:
    text: str
    frames: str = ""  # of its traceback, if it is an exception
    is_a_compilers: bool = False


def find(error: CommandError, failures: Sequence[Failure]) -> FirstError:
    """`failures` are the calls of nvcc and GCC that failed, as their wrapper tells them."""
    for failure in failures:
        if not failure.call.is_trial:
            return FirstError(of_call(failure), is_a_compilers=True)

    of_trials = {line for failure in failures for line in log_search.plain(failure.output).splitlines()}
    if found := log_search.search(error, _OF_TOOLS, skip=of_trials):
        return FirstError(_shortened(found))

    ending = _of_the_failed_command(log_search.plain(error.output))
    lines = [line for line in ending.splitlines() if not line.startswith(_OWN_NOTE)]
    ending = "".join(f"{line}\n" for line in lines if not line or line not in of_trials)
    if of_script := _error_of_script(ending):
        return of_script
    if ninja := _NINJA_FAILURE.search(ending):
        return FirstError(_shortened(f"{ninja[1]}\n{ninja[2]}"))
    if error.log and (found := log_search.search(error, [_EXCEPTION_ANYWHERE])) and not _PASSES_ON.match(found):
        return FirstError(found)
    return FirstError(_last_words(ending) or error.message)


def of_call(failure: Failure) -> str:
    """The first error that a compiler gave, with the name of its file."""
    output = log_search.plain(failure.output)
    found = log_search.search(CommandError("", output), [_NO_MEMORY, _LINKER, _COMPILERS])
    call = failure.call
    compiler = "nvcc" if call.is_nvcc else "GCC"
    if not found and failure.status == _KILLED:
        return f"{compiler} was Killed at {call.file}"
    text = found or _last_words(output) or f"it ended with status {failure.status}"
    if call.file.rpartition("/")[2] in text or call.is_trial:
        return text.strip()
    return f"{text.strip()}\n({compiler} was at {call.file})"


def _of_the_failed_command(output: str) -> str:
    """Where cibuildwheel says only that a command has failed, that command's output, without its own around it."""
    before, found, _ = output.rpartition(f"{_CIBUILDWHEEL_RUNS}bash {container_paths.RUN}/leave_tree.sh")
    if not found or "\ncibuildwheel: error: Command " not in output:
        return output
    _, found, last = before.rpartition(_CIBUILDWHEEL_RUNS)
    return last.partition("\n")[2] if found else last


def _error_of_script(ending: str) -> FirstError | None:
    """The last exception or error of setuptools that has something to say. An earlier one may have been handled."""
    tracebacks = list(_TRACEBACK.finditer(ending))
    telling = [match for match in tracebacks if not _PASSES_ON.match(match["exception"])]
    last_end = telling[-1].end() if telling else 0
    for match in reversed(list(_SETUPTOOLS_ERROR.finditer(ending, last_end))):
        if not _PASSES_ON.match(match[0]):
            return FirstError("\n".join([*_complaints(ending[: match.start()]), match[0]]))
    if not telling:
        return None

    last = telling[-1]
    first = last
    for earlier in reversed(tracebacks[: tracebacks.index(last)]):
        if not _CHAINED.fullmatch(ending, earlier.end(), first.start()):
            break
        first = earlier
    chain = [match for match in (first, last) if match in telling]
    exceptions = dict.fromkeys(map(_exception_text, chain))
    text = "\n".join([*_complaints(ending[: first.start()]), *exceptions])
    return FirstError(text, frames="".join(match["frames"] for match in chain))


def _exception_text(traceback: re.Match[str]) -> str:
    """The exception. One with no words, as from a bare `assert`, comes with the line that raised it."""
    exception = traceback["exception"]
    if ":" in exception:
        return exception
    last_frame = traceback["frames"].rpartition('  File "')[2]
    return f'{exception}, at File "{last_frame.rstrip()}'


def _complaints(before: str) -> list[str]:
    """What other programs said went wrong, just before a script gave up."""
    lines = _telling_lines(before)[-_LAST_WORDS:]
    return [line for line in lines if _COMPLAINS.search(line)]


def _last_words(output: str) -> str:
    """The last lines that do not merely pass a failure on, and then the first that names the failed command."""
    lines = _telling_lines(_TRACEBACK.sub("", output))[-_LAST_WORDS:]
    complaints = [line for line in lines if _COMPLAINS.search(line)]
    command = re.search(r"^(error: (before_build|command)|subprocess\.CalledProcessError).*", output, re.MULTILINE)
    return "\n".join([*(complaints or lines), *([command[0]] if command else [])])


def _telling_lines(output: str) -> list[str]:
    lines = [line[-_LONGEST_LINE:] for line in output.splitlines() if line.strip() and not _PROGRESS.match(line)]
    return [line for line in lines if not _PASSES_ON.match(line)]


def _shortened(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join(lines[:_LINES_OF_AN_ERROR]).strip()
