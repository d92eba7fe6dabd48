"""How many shards compile for each build job."""

import math
from collections.abc import Mapping, Sequence

from gpukiln.build.jobs import objects_folder
from gpukiln.ci.build_jobs import MOST_JOBS, WorkflowJob
from gpukiln.ci.recorded_times import Times
from gpukiln.model import CiSettings

_CPU_SECONDS_EACH = 20 * 60  # ten minutes on a runner with two cores, which takes a few to get its toolchain
_MOST_BY_TIME = 16  # GitHub's free plan runs 20 jobs at once
_WITH_NO_RECORD = 4


def counts(ci: CiSettings, jobs: Sequence[WorkflowJob], times: Mapping[str, Times]) -> dict[str, int]:
    """The count of each job that has shards. Past GitHub's limit for one matrix, the largest counts give way."""
    wanted = {}
    for job in jobs:
        wanted[job.name] = _by_time(job, times.get(job.name, {})) if ci.shards == "auto" else ci.shards
    for most in range(max(wanted.values(), default=0), 1, -1):
        allowed = {name: min(count, most) for name, count in wanted.items() if count > 1}
        if sum(allowed.values()) <= MOST_JOBS:
            return allowed
    return {}


def _by_time(job: WorkflowJob, times: Times) -> int:
    seconds: dict[tuple[str, str], float] = {}
    has_gap = False
    for cell in job.cells:
        objects = objects_folder(cell)
        if objects in times:
            seconds |= {(objects, source): cost.seconds for source, cost in times[objects].items()}
        elif cell.package.kernels == "compiled":
            has_gap = True

    longest = max([_CPU_SECONDS_EACH, *seconds.values()])  # no shard ends before its longest source
    count = min(math.ceil(sum(seconds.values()) / longest), _MOST_BY_TIME)
    return max(count, _WITH_NO_RECORD) if has_gap else count
