"""Having a Dask cluster compile what this machine's cache lacks: one shard for each worker."""

import dataclasses
import io
import json
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import TYPE_CHECKING

from gpukiln.build.cache.shared import Shared
from gpukiln.build.cache.store import Store
from gpukiln.build.jobs import Job
from gpukiln.build.planner import Planner
from gpukiln.build.results import Options
from gpukiln.build.shards import dealing, objects, parcel, runner, scheduler, worker
from gpukiln.build.shards.dealing import Shard
from gpukiln.build.shards.shares import ShardResult
from gpukiln.build.work_folder import WorkFolder
from gpukiln.core import files
from gpukiln.core.progress import Reporter

if TYPE_CHECKING:
    from distributed import Client, Future

_LOOK_SECONDS = 0.2
_LONGEST_TRANSFER = 600  # seconds. If the worker dies just then, the wait would have no end
_SECONDS_WITHOUT_WORKERS = 10  # Dask's nanny restarts a killed one sooner


def compile_on(address: str, pending: Sequence[Job], planner: Planner, options: Options, reporter: Reporter) -> None:
    """Bring the jobs' objects into this machine's cache. Once workers have been found, a fault is only a warning."""
    store = Store(Shared(planner.settings, reporter), reporter)
    unbuilt = [job for job in pending if not all(store.get(job.fingerprints[purpose]) for purpose in job.formats)]
    if not unbuilt:
        return
    work = WorkFolder(planner.settings)
    with scheduler.connected(address) as client, work.in_use():
        workers = scheduler.fit_workers(client, address, reporter)
        cells = [dataclasses.replace(job.cell, formats=job.formats) for job in unbuilt]
        with runner.surveyed(planner, cells, options, reporter, replays=True) as found:
            calls = found.calls()
        if not calls:
            return

        packed = parcel.pack(found.planner, found.jobs, work.path)
        try:
            for shard, future in _as_they_end(client, _submit(client, workers, packed, calls), reporter):
                if _unpack(shard, future, work.path / "shard", reporter):
                    objects.take_in([work.path / "shard"], found.jobs, planner.settings, reporter)
                files.remove(work.path / "shard")
        except (OSError, CancelledError) as error:
            reporter.warn(f"the scheduler is lost, so the rest is compiled here: {error}")
        finally:
            reporter.progress("cluster", None)


def _submit(
    client: "Client", workers: Sequence[str], packed: bytes, calls: Sequence[tuple[dealing.Work, float]]
) -> dict[Shard, "Future[bytes]"]:
    """Each shard prefers a worker of its own. If that dies, Dask runs it on another."""
    sources = client.submit(bytes, packed, pure=False)  # the scheduler keeps a task's arguments, and not its result
    count = min(len(workers), len(dict(calls)))
    futures = {}
    for number, address in enumerate(workers[:count], start=1):
        shard = Shard(number, count)
        share = sorted(dealing.share(shard, calls))
        futures[shard] = client.submit(
            worker.compile_share, sources, share, workers=[address], allow_other_workers=True, pure=False
        )
    return futures


def _as_they_end(
    client: "Client", futures: Mapping[Shard, "Future[bytes]"], reporter: Reporter
) -> Iterator[tuple[Shard, "Future[bytes]"]]:
    """Dask would wait for ever once the last worker has gone."""
    running = dict(futures)
    last_seen = time.monotonic()
    reporter.progress("cluster", f"compiling in {len(futures)} shard{'' if len(futures) == 1 else 's'}")
    while running:
        for shard in [shard for shard, future in running.items() if future.done()]:
            yield shard, running.pop(shard)
        if client.nthreads():
            last_seen = time.monotonic()
        elif running and time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
            reporter.warn("the cluster has no worker left, so the rest is compiled here")
            return
        time.sleep(_LOOK_SECONDS)


def _unpack(shard: Shard, future: "Future[bytes]", folder: Path, reporter: Reporter) -> bool:
    """Put a shard's folder in place and tell how it went, or warn that it is lost."""
    try:
        with zipfile.ZipFile(io.BytesIO(future.result(timeout=_LONGEST_TRANSFER))) as contents:
            contents.extractall(folder)
        results = [ShardResult(**fields) for fields in json.loads((folder / worker.RESULTS).read_bytes())]
    except Exception as error:  # whatever the worker raised
        reporter.warn(f"shard {shard} is lost, so its share is compiled here: {error}")
        return False
    for result in results:
        if result.status != "compiled":
            cause = result.message.partition("\n")[0]
            reporter.warn(f"shard {shard} leaves {result.id} to this machine: {cause}")
    sources = len({source for result in results for source in result.sources})
    reporter.note(f"shard {shard} has compiled {sources} source{'' if sources == 1 else 's'}")
    return bool(sources)
