"""One shard on a Dask worker. It runs in a process of its own, which ends when its input does.

usage: python -m gpukiln.build.shards.worker FOLDER
"""

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpukiln.build import check_platform
from gpukiln.build.results import Options
from gpukiln.build.shards import objects, parcel, shares
from gpukiln.build.shards.dealing import Work
from gpukiln.build.work_folder import WorkFolder
from gpukiln.core import files, process
from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings

RESULTS = "results.json"  # beside the objects: a ShardResult for each cell
_LOOK_SECONDS = 0.5
_SECONDS_TO_CLEAR_UP = 30


def compile_share(packed: bytes, share: Collection[Work]) -> bytes:
    """Dask's task. It returns the shard's folder as a zip file."""
    work = WorkFolder(Settings.from_environ(os.environ))
    with work.in_use():
        files.write(work.path / "parcel.zip", packed)
        files.write(work.path / "share.json", json.dumps(list(share)))
        _run_while_wanted([sys.executable, "-P", "-m", __name__, str(work.path)])
        return Path(shutil.make_archive(str(work.path / "shard"), "zip", work.path / "shard")).read_bytes()


def _run_while_wanted(command: list[str]) -> None:
    """Dask only marks a running task as cancelled when its client goes."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with ThreadPoolExecutor(1) as reader, process.piped(command, os.environ) as child:
        assert child.stdin and child.stdout
        output = reader.submit(child.stdout.read)
        while child.poll() is None and task.state != "cancelled":
            time.sleep(_LOOK_SECONDS)
        child.stdin.close()
        if child.wait(_SECONDS_TO_CLEAR_UP):
            last_lines = output.result().decode(errors="replace").strip().splitlines()[-2:]
            raise RuntimeError(" ".join(last_lines) or f"it ended with status {child.returncode}")


def _compile(folder: Path) -> None:
    check_platform()
    planner, jobs = parcel.unpack(folder / "parcel.zip", folder / "parcel", Settings.from_environ(os.environ))
    share = {(cache, source) for cache, source in json.loads((folder / "share.json").read_bytes())}
    options = Options(out=folder / "shard")
    objects.prepare(options.out)
    with shares.surveyed(planner, jobs, options, Reporter(), replays=False) as cells:
        cells.compile(share)
        results = [vars(result) for result in cells.results()]
    files.write(options.out / RESULTS, json.dumps(results))


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(folder: Path) -> None:
    with process.interruptible():
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
        try:
            _compile(folder)
        except KilnError as error:
            sys.exit(f"{error.message}\n{error.fix}")
        except KeyboardInterrupt:
            sys.exit("it was stopped")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
