"""Make the driver's link stub for a toolkit that has none, as one put together from NVIDIA's wheels does not."""

import re
from dataclasses import replace
from pathlib import Path

from .commands import Tools
from .cuda import Cuda
from .environment import Env
from .errors import KitError
from .steps import Step, run_steps


def with_driver_stub(cuda: Cuda, tools: Tools, env: Env, workspace: Path) -> Cuda:
    """`cuda`, able to link the driver API. A stub lends the linker its names only, and is never loaded."""
    header = cuda.include_dir / "cuda.h"
    try:
        cuda.find("cuda")
    except KitError:
        if tools.windows or not header.is_file():
            raise
    else:
        return cuda
    declared = re.findall(r"\bcu[A-Z]\w+", header.read_text(encoding="utf-8", errors="replace"))
    names = sorted({name + stream for name in declared for stream in ("", "_ptsz", "_ptds")})
    source, stub = workspace / "stubs" / "libcuda.c", workspace / "stubs" / "libcuda.so"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in names), encoding="utf-8")
    command = [*tools.cc, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", str(source), "-o", str(stub)]
    run_steps([Step("making a stub of libcuda, which this toolkit lacks", command, [source], stub)], env)
    return replace(cuda, library_dirs=(*cuda.library_dirs, workspace))
