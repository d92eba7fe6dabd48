"""How much memory a call will take, and how much there is."""

import marshal

from ..container_paths import RUN, SLOTS
from . import slots
from .call import Call

FILE = "forecast.marshal"  # in RUN: the memory for all compilers, and each source's peak in the last build
USUAL_BYTES = 3 << 30  # what one thread of a compiler takes on template-heavy code

_LARGEST = f"{SLOTS}/largest"  # the highest peak in this run so far


def of(call: Call) -> tuple[int, int]:
    """The bytes for each of the call's threads, and for all compilers together."""
    try:
        with open(f"{RUN}/{FILE}", "rb") as file:
            memory, peaks = marshal.loads(file.read())
    except FileNotFoundError:  # outside a build, such as in a shell
        return USUAL_BYTES, USUAL_BYTES * call.cell.slots
    if call.source in peaks:
        return peaks[call.source], memory
    if call.is_nvcc:  # a project's kernels tend to be alike
        return max(USUAL_BYTES, slots.read_number(_LARGEST)), memory
    return USUAL_BYTES, memory


def learn(peak: int) -> None:
    """Tell the run's later calls of a peak."""
    if peak > USUAL_BYTES and peak > slots.read_number(_LARGEST):
        with open(_LARGEST, "w") as file:
            file.write(str(peak))
