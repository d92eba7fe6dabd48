"""Render the GitHub Actions workflows from the matrix. With a STEP, do one thing that those workflows ask for.

examples:
  gpukiln ci                                  write .github/workflows/
  gpukiln ci --check                          show what is out of date, and write nothing
  gpukiln ci plan --base main                 the build jobs for the commits since main
  gpukiln ci route                            which runner would test what is in dist
  gpukiln ci health --sm 90 --driver 580      is this machine fit to be that runner?
  gpukiln ci pages --from site                would GitHub Pages take this folder?
"""

import argparse
import json
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpukiln.ci import (
    build_jobs,
    changes,
    default_branch,
    destinations,
    gate,
    health,
    hosted_limits,
    installing,
    recorded_times,
    routing,
    shard_jobs,
    workflows,
)
from gpukiln.cli import options
from gpukiln.cli.terminal import Terminal
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.settings import Settings
from gpukiln.model import CiSettings, Matrix, manifest, nightly
from gpukiln.model.sm import Sm
from gpukiln.publish.github import pages_limits
from gpukiln.sources import project

_STEPS = ("plan", "route", "gate", "health", "pages")
_OPTIONS_BY_STEP = {
    None: ("check",),
    "plan": ("base", "workflow", "fork", "times"),
    "route": ("from",),
    "gate": ("from", "packages", "left_out", "results", "fork"),
    "health": ("sm", "driver", "disk"),
    "pages": ("from",),
}
_DOTTED_NUMBERS = re.compile(r"[0-9]+(\.[0-9]+)*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", metavar="STEP", nargs="?", choices=_STEPS, help=", ".join(_STEPS))
    parser.add_argument("--check", action="store_true", default=None, help="fail if the workflows are out of date")
    options.add_matrix_arguments(parser)
    add = parser.add_argument_group("options of the steps").add_argument
    add("--base", metavar="COMMIT", help="plan: only the packages that changed between this and HEAD")
    add("--workflow", metavar="NAME", help="plan: for this workflow, such as pr; leaves out what it cannot build")
    add("--times", metavar="DIR", type=Path, help="plan: fetch the default branch's compile times, for the shards")
    add("--from", metavar="DIR", type=Path, help="route, gate: what was built (default: dist); pages: the site")
    add("--packages", metavar="JSON", help="gate: the packages that plan chose")
    add("--left-out", metavar="JSON", help="gate: the cells that plan left out")
    add("--results", metavar="'JOB=RESULT ...'", help="gate: how each job ended")
    add("--fork", choices=("true", "false"), help="plan, gate: whether the code is a fork's pull request")
    add("--sm", type=Sm.parse, help="health: the runner's SM")
    add("--driver", metavar="VERSION", help="health: the oldest driver that the runner may have")
    add("--disk", metavar="SIZE", type=options.size, help="health: the free space that it must have (default: 12GB)")


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    _refuse_other_steps_options(args)
    if args.step == "health":
        return _health(args, settings, terminal)
    if args.step == "pages":
        return _pages(getattr(args, "from"), terminal)
    whole, selected = options.load_matrix(args)
    if args.step == "plan":
        return _plan(args, selected, settings, terminal)
    if selected.cells != whole.cells:
        raise UsageError("the workflows serve the whole matrix", "leave out the selectors")
    dist = getattr(args, "from") or whole.root / "dist"
    if args.step == "route":
        return _route(dist, whole, settings, terminal)
    if args.step == "gate":
        return _gate(args, dist, whole, terminal)
    return _render(whole, settings, terminal, check=bool(args.check))


def _refuse_other_steps_options(args: argparse.Namespace) -> None:
    allowed = _OPTIONS_BY_STEP[args.step]
    for step, names in _OPTIONS_BY_STEP.items():
        for name in names:
            if name in allowed or getattr(args, name) is None:
                continue
            command = f"gpukiln ci {step}" if step else "gpukiln ci"
            raise UsageError(f"--{name.replace('_', '-')} does not apply here", f"it belongs to {command}")


def _render(matrix: Matrix, settings: Settings, terminal: Terminal, *, check: bool) -> int:
    rendered = workflows.render(matrix, settings)
    diffs = workflows.drift(rendered)
    terminal.document(
        {
            "workflows": [str(path) for path in rendered if rendered[path] and path.suffix == ".yml"],
            "stale": [str(path) for path in diffs],
        }
    )
    if not diffs:
        terminal.say("The workflows are up to date.")
    elif check:
        terminal.say("\n".join(diffs.values()))
        terminal.note("error: the workflows do not match the matrix\n  fix: run gpukiln ci, and commit the result")
        return 1
    else:
        workflows.write({path: rendered[path] for path in diffs})
        for path in diffs:
            action = "wrote" if rendered[path] else "removed"
            terminal.say(f"{action} {path}")
    if not matrix.lock_file.exists():
        terminal.warn(f"with no {matrix.lock_file.name}, each job picks its own toolchain: run gpukiln lock")
    if installing.is_by_name(matrix.ci):
        terminal.warn("ci.install has no address, so the jobs run whatever their index serves under that name")
    return 0


def _plan(args: argparse.Namespace, matrix: Matrix, settings: Settings, terminal: Terminal) -> int:
    uses = project.uses(matrix)
    packages = changes.packages_to_build(args.base, matrix, uses, settings, terminal)
    left_out = []
    if args.workflow:
        destinations.check_repository(matrix.ci, args.workflow, settings.environ.get("GITHUB_REPOSITORY"))
        left_out = _left_out(args, matrix, packages, settings, terminal)
    cells = tuple(cell for cell in matrix.cells if cell.id not in left_out)
    packages &= {cell.package.name for cell in cells}
    jobs = build_jobs.build_jobs(replace(matrix, cells=cells), packages, uses)
    shard_counts = _shard_counts(jobs, args.times, matrix, settings, terminal)
    builds = []
    shards = []
    rows = []
    for job in jobs:
        cell_ids = [cell.id for cell in job.cells]
        build = {"name": job.name, "cuda": job.cuda_major, "cells": ",".join(cell_ids)}
        builds.append(build)
        count = shard_counts.get(job.name, 0)
        shards += [build | {"shard": number, "shards": count} for number in range(1, count + 1)]
        rows.append((f"{job.name}, in {count} shards" if count else job.name, " ".join(cell_ids)))
    if rows:
        terminal.table(rows, header=("job", "cells"))
    elif not left_out:
        terminal.say("No package was touched, so there is nothing to build.")
    stamp = nightly.stamp(datetime.now(UTC))
    outputs = {"packages": sorted(packages), "builds": builds, "shards": shards, "left_out": left_out, "stamp": stamp}
    _set_outputs(outputs, settings, terminal)
    return 0


def _shard_counts(
    jobs: Sequence[build_jobs.WorkflowJob], folder: Path | None, matrix: Matrix, settings: Settings, terminal: Terminal
) -> dict[str, int]:
    """With a `folder`, go by the recorded times, and leave them there."""
    times = {}
    if folder:
        branch = default_branch.find(matrix.ci, workflows.repository_root(matrix), settings)
        times = recorded_times.fetch([job.name for job in jobs], workflows.prefix(matrix), branch, settings, terminal)
        recorded_times.write(times.values(), folder)
    return shard_jobs.counts(matrix.ci, jobs, times)


def _left_out(
    args: argparse.Namespace, matrix: Matrix, packages: Set[str], settings: Settings, terminal: Terminal
) -> list[str]:
    """The packages' cells that GitHub's runners cannot build in this run. A release may lack none."""
    fork = args.fork == "true"
    if matrix.ci.runs_on and not fork:
        return []
    chosen = replace(matrix, cells=tuple(cell for cell in matrix.cells if cell.package.name in packages))
    cell_ids = hosted_limits.cells_without_nccl(chosen, settings)
    if not cell_ids:
        return []
    reason = hosted_limits.why_no_nccl(fork=fork)
    if args.workflow == "release":
        raise KilnError(f"the release would lack {', '.join(cell_ids)}", reason)
    terminal.warn(f"{', '.join(cell_ids)} are left out, as {reason}")
    return cell_ids


def _route(dist: Path, matrix: Matrix, settings: Settings, terminal: Terminal) -> int:
    built = manifest.read(dist)
    routes: dict[str, dict[str, str]] = {}
    for job, by_major in routing.routes(matrix, built).items():
        routes[job] = {}
        all_cell_ids = []
        for major, cell_ids in by_major.items():
            routes[job][f"cuda{major}"] = ",".join(cell_ids)
            all_cell_ids += cell_ids
        terminal.say(f"{job}: {' '.join(all_cell_ids)}")
    for gap in routing.gaps(matrix, built):
        terminal.say(gap)
    _set_outputs({"routes": routes}, settings, terminal)
    return 0


def _gate(args: argparse.Namespace, dist: Path, matrix: Matrix, terminal: Terminal) -> int:
    came_back = manifest.Manifest()
    if (dist / manifest.FILE_NAME).exists():
        came_back = manifest.read(dist)
    left_out = _names(args.left_out or "") or set()
    verdict = gate.judge(
        matrix,
        packages=_names(args.packages or ""),
        results=_job_results(args.results or ""),
        dist=came_back,
        fork=args.fork == "true",
        left_out=left_out,
    )
    ok = not verdict.problems
    terminal.outcome("ok" if ok else "failed", verdict.headline, details="\n".join(verdict.problems))
    if verdict.not_run:
        terminal.outcome("skipped", "Not run", details="\n".join(verdict.not_run))
    if verdict.gaps:
        terminal.outcome("skipped", "Not tested on a GPU", details="\n".join(verdict.gaps))
    terminal.job_summary(verdict.markdown())
    terminal.document({"ok": ok, "problems": verdict.problems, "untested": verdict.gaps, "not_run": sorted(left_out)})
    return 0 if ok else 1


def _names(text: str) -> set[str] | None:
    """Read --packages or --left-out; None if it is no JSON list.

    A plan that failed leaves an empty text, which must not pass for an empty plan.
    """
    try:
        names = json.loads(text)
    except ValueError:
        return None
    if not isinstance(names, list):
        return None
    return {str(name) for name in names}


def _job_results(text: str) -> dict[str, str]:
    """Read --results, as in 'plan=success build=failure'."""
    results = {}
    for pair in text.split():
        job, _, result = pair.partition("=")
        results[job] = result
    return results


def _health(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    if args.sm is None or not _DOTTED_NUMBERS.fullmatch(args.driver or ""):
        raise UsageError("health needs the runner's SM and driver", "give them as in --sm 90 --driver 580")
    free_bytes = CiSettings.test_disk if args.disk is None else args.disk
    platform = next(iter(options.selection(args).platforms), None)
    faults = health.faults(args.sm.number, args.driver, free_bytes, settings, platform)
    if faults:
        headline = "The runner is broken; no package is to blame"
        terminal.outcome("failed", headline, details="\n".join(faults))
    else:
        headline = "The runner is healthy"
        terminal.outcome("ok", headline)
    terminal.job_summary(f"**{headline}.**")
    terminal.document({"ok": not faults, "problems": faults})
    return 1 if faults else 0


def _pages(checkout: Path | None, terminal: Terminal) -> int:
    if not checkout or not checkout.is_dir():
        raise UsageError("pages needs the site's folder", "give a checkout of the Pages branch, as in --from site")
    faults = [f"{each.subject}: {each.message}" for each in pages_limits.objections(checkout.resolve(), {}, fix="")]
    if faults:
        fix = f"fix: lower ci.keep_nightlies, or publish to {CiSettings.OWN_RELEASES}, which keeps packages off Pages"
        terminal.outcome("failed", "GitHub Pages cannot take the site", details="\n".join([*faults, fix]))
    else:
        terminal.outcome("ok", "GitHub Pages can take the site")
    terminal.document({"ok": not faults, "problems": faults})
    return 1 if faults else 0


def _set_outputs(values: Mapping[str, object], settings: Settings, terminal: Terminal) -> None:
    """Make `values` the command's JSON and, in GitHub Actions, the step's outputs."""
    terminal.document(values)
    outputs_file = settings.environ.get("GITHUB_OUTPUT")
    if not outputs_file:
        return
    with Path(outputs_file).open("a", encoding="utf-8") as file:
        for name, value in values.items():
            compact = json.dumps(value, separators=(",", ":"))
            file.write(f"{name}={compact}\n")
