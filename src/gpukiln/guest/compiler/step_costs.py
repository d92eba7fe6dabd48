"""What each of nvcc's steps took. The step tells nvcc's trace, and nvcc's recording keeps the list."""

import os

from . import trace
from .call import digest
from .recording import Recording

_SLOW_PARSE_SECONDS = 0.5  # below this, no header is worth looking for


def note(program: str, sm: str, recording: Recording, *, replayed: bool, read: str, made: str) -> str:
    """The note for the trace. `read` is the step's preprocessed input, and `made` its PTX, if it has those."""
    detail = ""
    if program == "cudafe++" and read and recording.seconds >= _SLOW_PARSE_SECONDS:
        from . import preprocessed

        with open(read, "rb") as file:
            header, share = preprocessed.heaviest_header(file.read())
        detail = f"{share:.2f} {header}"
    elif program == "cicc" and os.path.exists(made):
        with open(made, "rb") as file:
            detail = digest(file.read().replace(f".target sm_{sm}".encode(), b"", 1))[:16]
    fields = [program, sm, str(recording.seconds), str(recording.peak), "replayed" if replayed else "ran", detail]
    return trace.COST + "\t".join(fields)


def add_up(recording: Recording, seconds: float, peak: int, notes: list[str]) -> None:
    """Fill in what a call costs with no cache. `seconds` and `peak` are what its processes took now."""
    recording.seconds = seconds
    recording.peak = peak
    for text in notes:
        program, sm, step_seconds, step_peak, how, detail = text.split("\t", 5)
        recording.steps.append((program, sm, float(step_seconds), detail))
        recording.peak = max(recording.peak, int(step_peak))
        if how == "replayed":
            recording.seconds += float(step_seconds)
