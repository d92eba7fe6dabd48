"""Write a test run into dist: its entry in the manifest, its JUnit file and its log."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpukiln.core import files
from gpukiln.dist import run_history
from gpukiln.model import manifest
from gpukiln.model.manifest import Artifact, TestRun
from gpukiln.testing import junit
from gpukiln.testing.work_items import WorkItem, slug

_HASH_DIGITS = 8  # of the artifact's sha256, in the names of a run's files


def record(job: WorkItem, run: TestRun, cases: junit.Cases, log: Path | None) -> TestRun:
    """Add `run` to the job's dist, and return it with the paths of its files.

    A run that the manifest does not keep, such as "not run" where there is a result, gets no files.
    """
    name = _file_stem(job, run)
    junit_path = f"junit/{name}.xml"
    log_path = f"logs/test-{name}.log"
    recorded = replace(run, junit=junit_path, log=log_path if log else None)
    with manifest.editing(job.dist) as listed:
        artifacts = _with_run(listed.artifacts, job.artifact.path, recorded)
        if not any(recorded in artifact.tests for artifact in artifacts):
            return run
        files.write(job.dist / junit_path, junit.render(f"{job.title} {run.device}", run, cases))
        if log:
            _copy_log(log, job.dist / log_path, run)
        manifest.write(job.dist, replace(listed, artifacts=artifacts))
        _remove_replaced(job.dist, before=listed.artifacts, after=artifacts)
    return recorded


def _file_stem(job: WorkItem, run: TestRun) -> str:
    stem = f"{job.key}-{run.sha256[:_HASH_DIGITS]}-{run.device}"
    if run.emulated:
        stem += "-emulated"
    if run.gpu is not None:
        stem += f"-{slug(run.gpu)}"
    return stem


def _with_run(artifacts: Sequence[Artifact], path: str, latest: TestRun) -> tuple[Artifact, ...]:
    """`artifacts`, with `latest` among the runs of the one at `path`."""
    updated = []
    for artifact in artifacts:
        if artifact.path == path:
            runs = run_history.updated(artifact, [latest])
            ordered = sorted(runs, key=lambda run: (run.python, run.device))
            artifact = replace(artifact, tests=tuple(ordered))
        updated.append(artifact)
    return tuple(updated)


def _remove_replaced(dist: Path, before: Sequence[Artifact], after: Sequence[Artifact]) -> None:
    """Delete the files of the runs that the manifest no longer lists."""
    for path in _files_of_runs(before) - _files_of_runs(after):
        if path and path.startswith(("junit/", "logs/")):
            files.remove(dist / path)


def _files_of_runs(artifacts: Sequence[Artifact]) -> set[str | None]:
    paths = set()
    for artifact in artifacts:
        for run in artifact.tests:
            paths.add(run.junit)
            paths.add(run.log)
    return paths


def _copy_log(log: Path, target: Path, run: TestRun) -> None:
    with files.replacing(target) as partial:
        shutil.copyfile(log, partial)
        with partial.open("ab") as file:
            file.write(_footer(run))


def _footer(run: TestRun) -> bytes:
    """The verdict, as the last line of a log."""
    verdict: str = run.status
    if run.reason:
        verdict += f": {run.reason}"
    return f"\n{verdict}\n".encode(errors="replace")
