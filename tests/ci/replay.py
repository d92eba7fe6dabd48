"""Run a workflow's jobs in order, as GitHub documents it: each in an empty folder, with only what it downloads."""

import graphlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

import yaml
from ci.expressions import expand, holds, text
from ci.repository import GIT_ENV, git

NAME = "owner/project"

# The tests' environment already has gpukiln and nox, so the workflow's virtual environment only links to it.
_PYTHON3 = f"""#!/bin/sh
[ "$1 $2" = "-m venv" ] || exec '{sys.executable}' "$@"
mkdir -p "$3/bin"
printf '#!/bin/sh\\n' > "$3/bin/pip"
printf '#!/bin/sh\\nexec "%s" -m nox "$@"\\n' '{sys.executable}' > "$3/bin/nox"
chmod +x "$3/bin/pip" "$3/bin/nox"
"""


def event(name, head=NAME):
    payload = {"pull_request": {"head": {"repo": {"full_name": head}}}} if name.startswith("pull_request") else {}
    return {"event_name": name, "event": payload, "repository": NAME, "run_id": 1, "run_attempt": 1}


def statuses(results):
    return {
        "success": lambda: all(result == "success" for result in results),
        "failure": lambda: "failure" in results,
        "cancelled": lambda: False,
        "always": lambda: True,
    }


@dataclass
class Run:
    """One run of a workflow. `gpu_env` is what a self-hosted runner has beyond `env`."""

    origin: Path
    folder: Path
    github: dict
    env: dict
    gpu_env: dict
    cache: Path
    jobs: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    runners: dict = field(default_factory=dict)
    summary: str = ""
    log: str = ""

    @property
    def results(self):
        return {name: job["result"] for name, job in self.jobs.items()}

    def replay(self, path, only=None):
        """Run the workflow, or only some of its jobs after what `jobs` says of the others."""
        self._workflow(path, self.jobs, {}, only)
        return self

    def _workflow(self, path, done, inputs, only=None):
        workflow = yaml.safe_load(path.read_text())
        needs = {name: _listed(job.get("needs", [])) for name, job in workflow["jobs"].items()}

        def before(name):
            return [each for need in needs[name] for each in (need, *before(need))]

        for name in graphlib.TopologicalSorter(needs).static_order():
            job = workflow["jobs"][name]
            if only and name not in only:
                continue
            context = {"github": self.github, "inputs": inputs, "needs": {each: done[each] for each in needs[name]}}
            if not holds(job.get("if"), context | statuses([done[each]["result"] for each in before(name)])):
                done[name] = {"result": "skipped", "outputs": {}}
            elif "uses" in job:
                inner = {}
                self._workflow(self.origin / job["uses"], inner, expand(job["with"], context))
                done[name] = _together(inner.values())
            else:
                rows = expand(job.get("strategy", {}), context).get("matrix", {"include": [{}]})["include"]
                assert 0 < len(rows) <= 256
                done[name] = _together([Job(self, workflow, name, context | {"matrix": row}).run() for row in rows])


class Job:
    def __init__(self, run, workflow, name, context):
        self.owner, self.job, self.defaults = run, workflow["jobs"][name], workflow["defaults"]["run"]
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=run.folder))
        self.workspace, temp, tools = (self.folder / each for each in ("workspace", "temp", "tools"))
        for each in (self.workspace, temp, tools):
            each.mkdir()
        (tools / "python3").write_text(_PYTHON3)
        (tools / "python3").chmod(0o755)
        run.runners[name] = expand(self.job["runs-on"], context)
        self.context = context | {"runner": {"temp": str(temp)}, "steps": {}, "vars": {}}
        self.env = run.env | GIT_ENV | (run.gpu_env if "self-hosted" in str(run.runners[name]) else {})
        self.env |= {"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_JOB": name, "GITHUB_SHA": "0" * 40}
        self.env |= {"GITHUB_WORKSPACE": str(self.workspace), "RUNNER_TEMP": str(temp)}
        self.env |= {"PATH": f"{tools}:{self.env['PATH']}"} | self._variables(workflow) | self._variables(self.job)

    def run(self):
        outcomes = []
        for step in self.job["steps"]:
            outcome, outputs = "skipped", {}
            if holds(step.get("if"), self.context | statuses(outcomes)):
                ok, outputs = self._shell(step) if "run" in step else (self._action(step), {})
                outcomes.append(outcome := "success" if ok else "failure")
            self.context["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
        result = "failure" if "failure" in outcomes else "success"
        return {"result": result, "outputs": expand(self.job.get("outputs", {}), self.context)}

    def _variables(self, holder):
        return {name: text(value) for name, value in expand(holder.get("env", {}), self.context).items()}

    def _shell(self, step):
        files = {name: self.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
        for path in files.values():
            path.write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace / (self.defaults | step).get("working-directory", "."),
            env=self.env | self._variables(step) | {name: str(path) for name, path in files.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.owner.log += f"--- {self.folder.name}: {step['name']}\n{done.stdout}"
        self.owner.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        self.env["PATH"] = ":".join([*files["GITHUB_PATH"].read_text().splitlines(), self.env["PATH"]])
        return not done.returncode, dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())

    def _action(self, step):
        actions = {
            "actions/checkout": self._checkout,
            "actions/cache/restore": lambda given: Path(given["path"]).symlink_to(self.owner.cache),
            "actions/upload-artifact": self._upload,
            "actions/download-artifact": self._download,
        }
        actions[step["uses"].partition("@")[0]](expand(step["with"], self.context))
        return True

    def _checkout(self, given):
        depth = [f"--depth={depth}"] if (depth := given.get("fetch-depth", 1)) else []
        branch = f"--branch={given.get('ref', 'main')}"
        git(self.workspace, "clone", *depth, branch, self.owner.origin.as_uri(), given.get("path", "."))

    def _upload(self, given):
        root, *left_out = given["path"].splitlines()
        content = {
            path.relative_to(root): path
            for path in Path(root).rglob("*")
            if path.is_file() and not any(fnmatch(f"!{path}", pattern) for pattern in left_out)
        }
        if shown := {name: path for name, path in content.items() if "/." not in f"/{name}"}:
            self.owner.artifacts[given["name"]] = shown

    def _download(self, given):
        assert "name" in given or given["merge-multiple"]
        names = [name for name in self.owner.artifacts if fnmatch(name, given.get("pattern", ""))]
        for name in [given["name"]] if "name" in given else names:
            for relative, source in self.owner.artifacts[name].items():
                target = given["path"] / relative
                assert not target.exists(), f"two artifacts hold {relative}"
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)


def _listed(value):
    return [value] if isinstance(value, str) else value


def _together(jobs):
    jobs = list(jobs)
    result = next(each for each in ("failure", "success", "skipped") if any(job["result"] == each for job in jobs))
    return {"result": result, "outputs": jobs[-1]["outputs"]}
