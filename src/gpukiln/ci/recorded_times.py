"""Each source's compile time, as the default branch's latest run recorded it.

The record is an artifact of that run and no cache, because a release restores none. Only names and numbers are read.
"""

import io
import json
import math
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlencode

from gpukiln.build.costs import record
from gpukiln.build.costs.record import Costs
from gpukiln.core.errors import NetworkError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings

Times = Mapping[str, Costs]  # by folder of objects

_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")


def fetch(jobs: Iterable[str], prefix: str, branch: str, settings: Settings, reporter: Reporter) -> dict[str, Times]:
    """The times of those build jobs that have a record. To do without one costs only time, so it fails nothing."""
    if missing := [name for name in _VARIABLES if not settings.environ.get(name)]:
        raise UsageError(f"--times asks GitHub, and needs {', '.join(missing)}", "leave it out, except in a workflow")
    found = {}
    for job in jobs:
        try:
            if number := _latest(f"times-{prefix}-{job}", branch, settings):
                found[job] = _read(_get(f"/{number}/zip", settings))
        except NetworkError as error:
            reporter.warn(f"going on without recorded times: {error.message}")
            break
        except (KeyError, OSError, ValueError, zipfile.BadZipFile):
            reporter.warn(f"the recorded times of {job} cannot be read")
    return found


def write(all_times: Iterable[Times], folder: Path) -> None:
    """Lay the times out as a cache does. Every shard of the run gets this folder, and so deals the sources alike."""
    for times in all_times:
        for objects, costs in times.items():
            record.add(folder / objects, costs)


def _latest(name: str, branch: str, settings: Settings) -> int | None:
    """The newest artifact of that name. A fork's pull request can upload any name, from a branch of any name."""
    listed = json.loads(_get(f"?{urlencode({'name': name, 'per_page': 100})}", settings))
    numbers = []
    for artifact in listed["artifacts"]:
        run = artifact.get("workflow_run")
        is_ours = run and run["head_repository_id"] == run["repository_id"] and run["head_branch"] == branch
        if is_ours and not artifact["expired"]:
            numbers.append(int(artifact["id"]))
    return max(numbers, default=None)


def _get(path: str, settings: Settings) -> bytes:
    from gpukiln.core import http

    api, repository, token = (settings.environ[name] for name in _VARIABLES)
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    with http.get(f"{api}/repos/{repository}/actions/artifacts{path}", settings.environ, headers=headers) as reply:
        return b"".join(reply.chunks())


def _read(archive: bytes) -> Times:
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(io.BytesIO(archive)) as content:
        content.extractall(Path(scratch, "objects"))
        times = {f"objects/{folder.name}": record.read(folder) for folder in Path(scratch).glob("objects/*")}
    if not all(0 <= cost.seconds < math.inf for costs in times.values() for cost in costs.values()):
        raise ValueError("no compile takes such a time")
    return {objects: costs for objects, costs in times.items() if costs}
