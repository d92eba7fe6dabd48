"""Replaying a call if all that it read, looked for and was given is as it was, or else running and recording it."""

import os

from . import arguments, finding, forecast, slots, step_costs, trace
from .call import Call
from .cell import USED, append, in_cmake_check, report
from .file_state import ABSENT, FileStates, UnsteadyError, sha256_of
from .recording import STREAMS, Recording, file_mentions, partial_name, remove
from .scratch import Scratch
from .turns import Turn

TYPE_CHECKING = False  # as in typing, which is slow to import
if TYPE_CHECKING:
    from .running import Run

_CMAKE_FINDS_CUDA = ["-v", "__cmake_determine_cuda"]  # nvcc prints its settings, and then fails
_DEPFILE_FLAGS = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
_KILLED = 128 + 9
# How GCC, nvcc and the shell between them tell that one of their programs was killed, or was refused memory.
_SIGNS_OF_NO_MEMORY = (b"Killed", b"signal 9", b"out of memory", b"Cannot allocate memory", b"std::bad_alloc")


class Outcome:
    """`recording` describes the call, whether or not it could be kept; `doubt` says why it could not."""

    def __init__(
        self, recording: Recording, messages: list[bytes], *, replayed: bool, doubt: str = "", is_hollow: bool = False
    ) -> None:
        self.recording = recording
        self.messages = messages  # standard output and standard error
        self.replayed = replayed
        self.doubt = doubt
        self.is_hollow = is_hollow
        self.files_read: list[str] = []  # by a call that ran, even if it failed


def replay(call: Call) -> Outcome | None:
    recording = _find(call)
    return replay_recording(call, recording) if recording else None


def replay_or_run(call: Call) -> Outcome:
    with Turn(call) as turn:
        recording = _find(call)
        if recording and (in_cmake_check() or not call.cell.verify):
            outcome = replay_recording(call, recording)
            if outcome:
                return outcome
        outcome = _run(call, turn)
        if recording and call.cell.verify:
            _compare(call, recording, outcome.recording)
        return outcome


def _find(call: Call) -> Recording | None:
    recording, with_other_macros = finding.matching(call)
    if with_other_macros and _macros_make_no_difference(call, with_other_macros):
        return with_other_macros
    return recording


def _macros_make_no_difference(call: Call, recording: Recording) -> bool:
    """Whether the preprocessor gives the same text, line numbers and warnings with the recorded macros as with ours."""
    if any(".gch" in path and state != ABSENT for path, (_, state) in recording.lookups.items()):
        return False  # the macros decide whether a precompiled header is taken, and -E does not show that
    recorded = _by_name(recording.macros)
    ours = _by_name(call.macros)
    names = {name for name in recorded.keys() | ours.keys() if recorded.get(name) != ours.get(name)}
    if recording.mentions(names):
        return False  # such as a precompiled header does
    others = arguments.without(call.options, "-c", *arguments.OUTPUT_FLAGS, *arguments.MACRO_FLAGS, *_DEPFILE_FLAGS)
    answers = []
    for macros in (recording.macros, call.macros):
        options = arguments.parse([*macros, "-E"], nvcc=False) + others
        answers.append(replay_or_run(Call(call.cell, call.program, options, call.env)))
    before, now = answers
    text = now.messages[0]
    if before.recording.status or now.recording.status or before.messages != now.messages:
        return False
    pragmas = b"\n".join(line for line in text.splitlines() if line.startswith(b"#pragma"))
    return bool(text) and not any(os.fsencode(name) in pragmas for name in names)  # those may be expanded later


def _by_name(macros: list[str]) -> dict[str, list[list[str]]]:
    """The -D and -U options for each macro, in order."""
    options: dict[str, list[list[str]]] = {}
    for option in arguments.parse(macros, nvcc=False):
        name = option.value.partition("=")[0].partition("(")[0]
        options.setdefault(name, []).append(option.words)
    return options


def replay_recording(call: Call, recording: Recording) -> Outcome | None:
    """None if the recording is damaged, or its results cannot be put in place. The real program then has the word."""
    paths = [_target(call, recording, path) for path, _, _, _ in recording.results]
    partials = [partial_name("/tmp/stream" if path in STREAMS else path) for path in paths]
    files = list(zip(partials, paths, strict=True))[len(STREAMS) :]
    if any(os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)) for _, path in files):
        return None
    try:
        recording.extract(partials)
        messages = [_read(partial) for partial in partials[: len(STREAMS)]]
        for partial, path in files:
            os.replace(partial, path)
        os.utime(recording.file)  # pruning goes by last use
    except OSError:
        return None
    finally:
        for partial in partials:
            remove(partial)
    _note_use(call, recording)
    return Outcome(recording, messages, replayed=True)


def _note_use(call: Call, recording: Recording) -> None:
    """A shard hands on what it has used. Whoever replays nvcc's call has no need of its steps, which are far larger."""
    if not call.is_step:
        append(USED, recording.file)


def _target(call: Call, recording: Recording, path: str) -> str:
    return call.output if path == recording.output else call.actual(path)


def _run(call: Call, turn: Turn) -> Outcome:
    """A compiler that finds no memory gets a second try, with no other beside it."""
    if not call.wanted_slots:
        return _run_in(call, turn, [], threads=1)
    memory = forecast.of(call)
    turn.stop_waiting()
    held = slots.take(call.cell.slots, call.wanted_slots, *memory)
    outcome = _run_in(call, turn, held, threads=len(held))
    if _found_no_memory(outcome):
        report("note:", f"{call.source or call.output} was killed or refused memory, and runs again alone")
        outcome = _run_in(call, turn, slots.take_all(call.cell.slots), threads=1)
    return outcome


def _found_no_memory(outcome: Outcome) -> bool:
    status = outcome.recording.status
    if not status:
        return False
    return status == _KILLED or any(sign in outcome.messages[1] for sign in _SIGNS_OF_NO_MEMORY)


def _run_in(call: Call, turn: Turn, held: list[int], *, threads: int) -> Outcome:
    """Run the call, and give back the slots that are `held`."""
    from . import running

    with Scratch(call.key) as scratch:
        run = running.run(call, scratch, threads, turn.has_read_python)
        if call.is_nvcc:
            forecast.learn(run.peak)
        for slot in held:
            os.close(slot)
        recording = Recording()
        doubt = _record(call, run, recording)
        if not doubt:
            turn.let_others_go()
        outcome = Outcome(recording, [_read(path) for path in run.streams], replayed=False, doubt=doubt)
        outcome.files_read = [path for path, kind in run.trace.lookups.items() if kind == trace.READ]
        return outcome


def _record(call: Call, run: "Run", recording: Recording) -> str:
    """Fill in `recording` and keep it, or say why it cannot be kept."""
    recording.status = run.status
    recording.linked = "collect2" in run.trace.programs
    step_costs.add_up(recording, run.seconds, run.peak, run.trace.costs)
    if run.status and (run.status, call.words) != (1, _CMAKE_FINDS_CUDA):
        return "it failed"  # perhaps for want of memory or of disk
    if run.trace.doubt:
        return run.trace.doubt
    if not call.is_kept:
        return "it may have taken in hollow files"
    recording.folders = [call.steady(folder) for folder in call.folders]
    recording.output = call.steady(call.output)
    recording.macros = call.macros
    recording.variables = {name: call.variable(name) for name in sorted(run.trace.variables)}
    outputs = run.trace.outputs
    try:
        _record_lookups(call, run, recording)
        for name, path in zip([*STREAMS, *outputs], [*run.streams, *outputs], strict=True):
            if os.path.islink(path) or not os.path.isfile(path):
                return f"it writes {path}, which is not a plain file"
            status = os.stat(path)
            mode = 0o777 if status.st_mode & 0o100 else 0o666
            recording.results.append((call.steady(name), mode, status.st_size, sha256_of(path)))
        if call.is_step:
            _record_working_folder(call, recording, [*run.streams, *outputs])
        recording.save(finding.folder_of(call), call.exact_key, [*run.streams, *outputs])
        _note_use(call, recording)
    except UnsteadyError as error:
        return str(error)
    except OSError as error:
        return f"the cache cannot be written: {error.strerror}"  # that costs time, not the build
    return ""


def _record_lookups(call: Call, run: "Run", recording: Recording) -> None:
    states = FileStates(call, unchanged_since=run.started)
    for path, kind in sorted(run.trace.lookups.items()):
        if path in call.covered:
            continue
        state = ABSENT if kind == trace.MISSING else states.of(path, kind)
        if kind != trace.MISSING and state == ABSENT:
            raise UnsteadyError(f"{path} went meanwhile")
        recording.lookups[call.steady(path)] = (kind, state)


def _record_working_folder(call: Call, recording: Recording, results: list[str]) -> None:
    """Every step asks for its working folder, and depends on it only if a result names it."""
    names = {os.getcwd(), call.env.get("PWD") or os.getcwd()}
    if any(file_mentions(path, names) for path in results):
        recording.working_folder = call.steady(os.getcwd())
        return
    recording.variables.pop("PWD", None)
    for name in (".", *names):
        kind, _ = recording.lookups.get(call.steady(name), ("", ""))
        if kind == trace.EXAMINED:
            del recording.lookups[call.steady(name)]


def _compare(call: Call, recording: Recording, fresh: Recording) -> None:
    """Report each file that the cache would have given otherwise than the compiler just did."""
    wrong = []
    for path, _, _, sha256 in recording.results[len(STREAMS) :]:
        target = _target(call, recording, path)
        if ".gch" in target:
            continue  # a precompiled header is a dump of GCC's memory, and differs each time
        if fresh.status or not os.path.isfile(target) or sha256_of(target) != sha256:
            wrong.append(call.label or target)
    for name in dict.fromkeys(wrong):
        report("differs", name)
    if wrong:
        remove(recording.file)
    else:
        report("verified", call.label or call.output)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
