"""A survey: a build that puts its compiles off, and gets a hollow file for each. Nothing that it makes is ever kept.

A hollow file ends in a mark for each source that it lacks, and so does all that is linked from it. A program that
could not be linked for want of them tells, if it is run, that the build needs those sources to go on.
"""

import marshal
import mmap
import os

from ..container_paths import MEMBERS, RUN, TOOLCHAIN
from . import arguments, caching
from .arguments import having
from .call import Call
from .cell import SURVEY, append, in_cmake_check
from .recording import Recording, remove

# Files in RUN.
PUT_OFF = "put-off"  # a line for each such call
NEEDED = "needed"  # the marks of the programs that were run

MARK = "#gpukiln-hollow:"
_NO_PROGRAM = ("-shared", "--shared", "-r", "-dlink", "--device-link", "-lib", "--lib", *arguments.TO_OBJECT)
_DEPFILE_FLAGS = ("-MF", "--dependency-output")
_PROGRAM = f'#!/bin/sh\ngrep -a "^{MARK}" "$0" >>{RUN}/{NEEDED}\nexit 1\n'
_SCRATCH_BYTES = 16 << 10  # no script tries a compiler out on a longer file


def put_off(call: Call, typed: list[str], env: dict[str, str]) -> caching.Outcome | None:
    """Note the call as it was `typed` and write a hollow result, or replay it. None if it has to run now."""
    with open(f"{RUN}/{SURVEY}", "rb") as file:
        replays, needed = marshal.loads(file.read())
    if not _can_wait(call):
        return None
    is_needed = call.source in needed
    if replays and not is_needed and (outcome := caching.replay(call)):
        return outcome
    device_passes = call.wanted_slots if call.is_nvcc else 0
    append(PUT_OFF, ascii([call.source, device_passes, os.getcwd(), typed, env]))
    if is_needed:
        return None

    output = call.output or f"{os.path.splitext(os.path.basename(call.source))[0]}.o"
    _write(output, call, {os.fsencode(call.source)})
    for option in having(call.options, *_DEPFILE_FLAGS):
        with open(option.value, "w") as file:
            file.write(f"{output}:\n")
    return caching.Outcome(Recording(), [b"", b""], replayed=False, is_hollow=True)


def run(call: Call) -> caching.Outcome:
    """Run a call that may take in hollow files."""
    if in_cmake_check() or not call.output or not os.path.exists(f"{RUN}/{PUT_OFF}"):
        return caching.replay_or_run(call)
    call.is_kept = bool(call.source)
    outcome = caching.replay_or_run(call)
    lacking = set()
    for path in outcome.files_read:
        if not call.source and _may_be_hollow(path, call):
            lacking |= _marks_in(path)
    if not lacking:
        return outcome
    if outcome.recording.status:
        _write(call.output, call, lacking)
    else:
        _add_marks(call.output, lacking)
    return caching.Outcome(Recording(), [b"", b""], replayed=False, is_hollow=True)


def _can_wait(call: Call) -> bool:
    """A script reads the verdict on a trial, and compilers read a precompiled header."""
    if not call.source or in_cmake_check() or call.output.endswith(".gch") or call.output.startswith(("-", "/dev/")):
        return False
    makes_one_object = having(call.options, *arguments.TO_OBJECT) and len(having(call.options, "")) == 1
    if not call.output and (not makes_one_object or having(call.options, "-odir", "--output-directory")):
        return False
    path = os.path.join("/project", call.source)
    if not os.path.isfile(path):
        return False
    if os.path.getsize(path) > _SCRATCH_BYTES:
        return True

    from pathlib import Path

    from . import trials

    if not call.is_nvcc and trials.has_name_of_a_trial(path):
        return False
    return not trials.is_made_for_a_trial(path, Path(RUN, "project"))


def _write(path: str, call: Call, sources: set[bytes]) -> None:
    remove(path)
    if having(call.options, *_NO_PROGRAM) or any("-shared" in word for word in call.words):
        assembler = f"{TOOLCHAIN}/plain/as"
        os.waitpid(os.posix_spawn(assembler, [assembler, "-o", path, "/dev/null"], {}), 0)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o777), "w") as file:
            file.write(_PROGRAM)
    _add_marks(path, sources)


def _add_marks(path: str, sources: set[bytes]) -> None:
    with open(path, "ab") as file:
        for source in sorted(sources):
            file.write(b"\n" + MARK.encode() + source + b"\n")


def _may_be_hollow(path: str, call: Call) -> bool:
    places = [f"{place}/" for place in call.cell.environments if place != MEMBERS]
    return not path.startswith(tuple(places)) and os.path.isfile(path) and os.path.getsize(path) > 0


def _marks_in(path: str) -> set[bytes]:
    sources = set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        while (start := content.find(b"\n" + MARK.encode())) >= 0:
            content.seek(start + 1 + len(MARK))
            sources.add(content.readline().removesuffix(b"\n"))
    return sources
