"""What nvcc, gcc and g++ are inside a build: they run the command as it was typed, unless its result is known."""

import os
import sys

from ..container_paths import RUN, TOOLCHAIN
from . import arguments, caching, nvcc_options
from .arguments import having
from .call import Call
from .cell import COSTS, SURVEY, CellSettings, append, in_cmake_check, report, report_activity, report_doubt

_COMPLAINT_BYTES = 32 * 1024


def main(tool: str) -> None:
    """`tool` is nvcc, gcc or g++, or nvcc-step with the real program as its first argument."""
    words = sys.argv[1:]
    env = _environment()
    if tool == "nvcc-step":
        from . import nvcc_steps

        _finish(nvcc_steps.run(CellSettings(), words[0], words[1:], env))
    program = f"{TOOLCHAIN}/bin/nvcc" if tool == "nvcc" else f"{TOOLCHAIN}/plain/{tool}"
    if "GPUKILN_TRACE" in env:  # a compiler has called this one, and is being recorded as a whole
        os.execve(program, [program, *words], env)

    call = _call(CellSettings(), program, words, dict(env))
    report_activity("called", [os.getcwd(), tool, words])
    if os.path.exists(f"{RUN}/{SURVEY}"):
        from . import hollow

        outcome = hollow.put_off(call, [os.path.abspath(sys.argv[0]), *words], env) or hollow.run(call)
    else:
        outcome = caching.replay_or_run(call)
    if outcome.is_hollow:
        _finish(outcome)
    status = outcome.recording.status
    report_activity("ended", [status, _complaint(outcome) if status else ""])
    if not status:
        _report(call, outcome)
    if call.is_nvcc and having(call.options, "-v", "--verbose"):
        # CMake links CUDA targets with the first g++ on the PATH that nvcc prints, which should be the wrapper.
        outcome.messages = [text.replace(f"{TOOLCHAIN}/plain:".encode(), b"") for text in outcome.messages]
    _finish(outcome)


def _environment() -> dict[str, str]:
    """As the caller gave it. Python adds a locale to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def _call(cell: CellSettings, program: str, words: list[str], env: dict[str, str]) -> Call:
    env.setdefault("SOURCE_DATE_EPOCH", cell.epoch)  # a script may have cleared the environment
    if not program.endswith("/nvcc"):
        return Call(cell, program, arguments.parse(words, nvcc=False), env)
    call = Call(cell, program, nvcc_options.for_cell(cell, words, env), env)
    if call.wanted_slots:
        call.wanted_slots = max(1, len(having(call.options, *nvcc_options.ARCH_FLAGS)))
    return call


def _complaint(outcome: caching.Outcome) -> str:
    """What a failed call printed, from shortly before its first error. The build's script may swallow it."""
    text = outcome.messages[1] or outcome.messages[0]
    errors = [text.find(words) for words in (b"error:", b"error :", b"error   :", b"error #", b"fatal ")]
    first_error = min((place for place in errors if place >= 0), default=0)
    start = text.rfind(b"\n", 0, max(0, first_error - _COMPLAINT_BYTES // 2)) + 1
    return text[start : start + _COMPLAINT_BYTES].decode(errors="replace")


def _report(call: Call, outcome: caching.Outcome) -> None:
    linked = outcome.recording.linked
    if linked or having(call.options, *arguments.TO_OBJECT):
        for path in arguments.input_files(call.options):
            if path.endswith(arguments.SOURCES):
                report(_what_became_of_a_source(outcome), path)
    if call.source and not in_cmake_check():
        recording = outcome.recording
        append(COSTS, ascii([call.source, recording.seconds, recording.peak, recording.steps]))
    if linked:
        report("links_replayed" if outcome.replayed else "links", call.output or "a.out")
    if outcome.doubt:
        report_doubt(call.output or " ".join(call.words), outcome.doubt)


def _what_became_of_a_source(outcome: caching.Outcome) -> str:
    if outcome.replayed:
        return "replayed"
    return "uncached" if outcome.doubt else "compiled"


def _finish(outcome: caching.Outcome) -> None:
    for stream, text in zip((sys.stdout, sys.stderr), outcome.messages, strict=True):
        if text:
            stream.buffer.write(text)
            stream.flush()
    os._exit(outcome.recording.status)
