"""Making calls that a survey put off, in their order and several at once, in the tree that it left.

usage: python -m guest.compiler.catch_up
"""

import marshal
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..container_paths import RUN
from . import arguments
from .cell import CellSettings, append

FILE = "catch-up.marshal"  # in RUN: each call's source, folder, command and variables


def main() -> int:
    with open(f"{RUN}/{FILE}", "rb") as file:
        calls = marshal.loads(file.read())
    has_failed = threading.Event()
    with ThreadPoolExecutor(CellSettings().slots) as pool:
        list(pool.map(partial(_make, has_failed), calls))
    return int(has_failed.is_set())


def _make(has_failed: threading.Event, call: tuple[str, str, list[str], dict[str, str]]) -> None:
    source, folder, command, env = call
    if has_failed.is_set():
        return
    options = arguments.parse(command[1:], nvcc=command[0].endswith("nvcc"))
    os.makedirs(folder, exist_ok=True)  # a backend may have removed the folder that it built in
    for option in arguments.having(options, *arguments.OUTPUT_FLAGS):
        os.makedirs(os.path.join(folder, os.path.dirname(option.value)), exist_ok=True)

    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    sys.stdout.buffer.write(done.stdout)
    sys.stdout.flush()
    if not done.returncode:
        return
    makes_object = arguments.having(options, *arguments.TO_OBJECT)
    if makes_object and b"No such file or directory" not in done.stdout:
        has_failed.set()
    else:  # it may only lack what was hollow, or has been removed since
        append("compiles", f"note: {source} could not be compiled apart from its build")


if __name__ == "__main__":
    sys.exit(main())
