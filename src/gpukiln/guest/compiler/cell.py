"""The cell that the wrapper works for: the settings that gpukiln left for it, and the events that it reports back."""

import marshal
import os

from ..container_paths import RUN, SETTINGS

# Files in RUN.
ACTIVITY = "activity"  # tells of each call as it goes
COSTS = "costs"  # the time and memory that each source took, when it was compiled
USED = "used"  # the recordings that were made or replayed
SURVEY = "survey.marshal"  # if it exists, compiles are put off; see hollow.py


class CellSettings:
    def __init__(self) -> None:
        with open(f"{RUN}/{SETTINGS}", "rb") as file:
            values = marshal.loads(file.read())
        self.toolchain: str = values["toolchain"]  # a digest of the locked folders and the image
        self.environments: dict[str, str] = values["environments"]  # a name for the content of each read-only mount
        self.gencode: list[str] = values["gencode"]
        self.force_sm: bool = values["force_sm"]
        self.cxx11_fails: bool = values["cxx11_fails"]
        self.slots: int = values["slots"]
        self.epoch: str = values["epoch"]
        self.verify: bool = values["verify"]


def in_cmake_check() -> bool:
    """Whether CMake is trying the compiler out, and not building the project."""
    _, found, below = os.getcwd().rpartition("/CMakeFiles/")
    is_of_a_target = below.partition("/")[0].endswith(".dir")  # FindCUDA compiles the project's kernels there
    return bool(found) and not is_of_a_target


def report(event: str, subject: str) -> None:
    """Tell gpukiln what became of one of the project's own files."""
    if not in_cmake_check():
        append("compiles", f"{event} {subject}")


def report_doubt(subject: str, doubt: str) -> None:
    """Say in the log why a call was not recorded."""
    append("compiles", f"note: {subject} will be made again, as {doubt}")


def report_start(command: list[str]) -> None:
    """Count a run of a real compiler, whatever it is for."""
    append("started", ascii(command))


def report_activity(event: str, detail: object = None) -> None:
    """Tell gpukiln at once that this wrapper was `called`, has a real compiler `running`, or has `ended`."""
    if not in_cmake_check():
        append(ACTIVITY, ascii([event, os.getpid(), detail]))


def append(name: str, line: str) -> None:
    with open(f"{RUN}/{name}", "a", errors="surrogateescape") as file:
        file.write(f"{line}\n")
