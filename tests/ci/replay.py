"""Run a workflow's jobs in order, as GitHub documents it: each on an empty runner, with only what it downloads."""

import graphlib
import itertools
import json
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml
from ci.actions import ACTIONS, ActionFailed
from ci.expressions import expand, holds, text
from ci.repository import GIT_ENV, git
from ci.runner_disk import RunnerDisk, link_tree

NAME = "owner/project"
PULL_REQUEST = "refs/pull/1/merge"
QUEUE = "refs/heads/gh-readonly-queue/{branch}/pr-1"


def event(name, head=NAME, branch="main", ref=None):
    """The context `github`. `branch` is the default branch, and `head` the repository of a pull request."""
    payload = {"repository": {"default_branch": branch}}
    if name.startswith("pull_request"):
        payload["pull_request"] = {"head": {"repo": {"full_name": head}}}
        ref = PULL_REQUEST
    elif name == "merge_group":
        payload["merge_group"] = {"base_ref": f"refs/heads/{branch}"}
        ref = QUEUE.format(branch=branch)
    ref = ref or f"refs/heads/{branch}"
    return {"event_name": name, "event": payload, "ref": ref, "repository": NAME, "run_id": 1, "run_attempt": 1}


def statuses(results):
    return {
        "success": lambda: all(result == "success" for result in results),
        "failure": lambda: "failure" in results,
        "cancelled": lambda: False,
        "always": lambda: True,
    }


# It names no Debian mirror, where this machine's may, and runs only with lists of the caller's own.
_UBUNTUS_APT = """\
#!/bin/sh
case "$*" in
  *-oDir::State::Lists=*) exec /usr/bin/apt-get "$@" ;;
  *) echo "stand-in: apt-get $*" >&2 ;;
esac
"""


def outer_env(settings):
    """What a job keeps of the tests' environment: how to reach the package indexes, and which engine to use."""
    return settings.host_env("PIP_", "UV_", "CONDA_CHANNEL", "GPUKILN_ENGINE", "GPUKILN_TORCH_INDEX")


@dataclass
class Run:
    """One run of a workflow. `gpu_env` is what a self-hosted runner has beyond `env`, and `api` GitHub's address."""

    origin: Path
    disk: RunnerDisk
    github: dict
    env: dict
    gpu_env: dict = field(default_factory=dict)
    api: str = "http://127.0.0.1:1"
    server: str = "http://127.0.0.1:1"
    tokens: dict = field(default_factory=dict)  # a token is the scopes that it may write, unless it is named here
    tools: dict = field(default_factory=dict)  # scripts that come first on each runner's PATH
    variables: dict = field(default_factory=dict)
    caches: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    runners: dict = field(default_factory=dict)
    peaks: dict = field(default_factory=dict)  # by job and step, the most bytes that were on the disk
    summary: str = ""
    log: str = ""

    @property
    def results(self):
        return {name: job["result"] for name, job in self.jobs.items()}

    @property
    def is_forks(self):
        request = self.github["event"].get("pull_request")
        return bool(request) and request["head"]["repo"]["full_name"] != NAME

    def again(self, **changes):
        """A run that starts with what this one has done so far."""
        jobs = {name: dict(job) for name, job in self.jobs.items()}
        fresh = {"jobs": jobs, "artifacts": dict(self.artifacts), "runners": {}, "peaks": {}, "summary": "", "log": ""}
        return replace(self, **fresh | changes)

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.disk.folder))

    def replay(self, path, only=None, row=None):
        """Run the workflow, or only some of its jobs after what `jobs` says of the others, or one `row` of a job."""
        triggers = yaml.safe_load(path.read_text())[True]  # as YAML 1.1 reads the key `on`
        assert self.github["event_name"] in triggers, f"{path.name} does not start"
        self._workflow(path, self.jobs, {}, only, row)
        return self

    def _workflow(self, path, done, inputs, only=None, row=None):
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
                rows = [each for each in _rows(job, context) if row is None or row in each.values()]
                assert 0 < len(rows) <= 256
                done[name] = _together([Job(self, workflow, name, context | {"matrix": each}).run() for each in rows])


class Job:
    def __init__(self, run, workflow, name, context):
        self.owner, self.job, self.defaults = run, workflow["jobs"][name], workflow["defaults"]["run"]
        self.title = expand(self.job["name"], context)
        self.permissions = self.job["permissions"]
        self.folder = run.disk.job
        self.workspace, self.temp = self.folder / "workspace", self.folder / "temp"
        run.runners[name] = expand(self.job["runs-on"], context)
        is_ours = "self-hosted" in str(run.runners[name])
        variables = {} if run.is_forks else run.variables

        stand_ins = ["sudo", "sysctl"]  # nothing may change this machine
        self.env = run.env | GIT_ENV | run.disk.reset(stand_ins) | (run.gpu_env if is_ours else {})
        token = "+".join(scope for scope, access in self.permissions.items() if access == "write") or "read"
        self.context = context | {
            "github": run.github | {"workspace": str(self.workspace), "token": run.tokens.get(token, token)},
            "runner": {"temp": str(self.temp), "environment": "self-hosted" if is_ours else "github-hosted"},
            "steps": {},
            "vars": variables,
        }
        (self.folder / "event.json").write_text(json.dumps(run.github["event"]))
        self.env |= {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": run.api,
            "GITHUB_EVENT_PATH": str(self.folder / "event.json"),
            "GITHUB_JOB": name,
            "GITHUB_REPOSITORY": run.github["repository"],
            "GITHUB_REPOSITORY_OWNER": NAME.partition("/")[0],
            "GITHUB_SERVER_URL": run.server,
            "GITHUB_SHA": git(run.origin, "rev-parse", run.github["ref"]),
            "GITHUB_WORKSPACE": str(self.workspace),
            "PATH": f"{self.folder / 'tools'}:{self.env['PATH']}",
            "RUNNER_ENVIRONMENT": self.context["runner"]["environment"],
            "RUNNER_TEMP": str(self.temp),
        }
        for name, script in ({"apt-get": _UBUNTUS_APT} | run.tools).items():
            (self.folder / "tools" / name).write_text(script)
            (self.folder / "tools" / name).chmod(0o755)
        self.env |= self._variables(workflow) | self._variables(self.job)

    def run(self):
        outcomes = []
        peaks = self.owner.peaks[self.title] = {}
        for step in self.job["steps"]:
            outcome, outputs = "skipped", {}
            if holds(step.get("if"), self.context | statuses(outcomes)):
                samples = []
                with self.owner.disk.watched(samples):
                    ok, outputs = self._step(step)
                peaks[step.get("name") or step["uses"].partition("@")[0]] = max(samples)
                outcome = "success" if ok else "failure"
                outcomes.append("success" if step.get("continue-on-error") else outcome)
            self.context["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
        result = "failure" if "failure" in outcomes else "success"
        return {"result": result, "outputs": expand(self.job.get("outputs", {}), self.context)}

    def _variables(self, holder):
        return {name: text(value) for name, value in expand(holder.get("env", {}), self.context).items()}

    def _step(self, step):
        if "uses" in step:
            try:
                ACTIONS[step["uses"].partition("@")[0]](self, expand(step["with"], self.context))
            except ActionFailed as error:
                self.owner.log += f"--- {self.title}: {step['uses']}\n{error}\n"
                return False, {}
            return True, {}
        if step["name"] == "Install gpukiln":
            return self._install(step), {}
        return self._shell(step)

    def _install(self, step):
        """Run the step for real the first time. The same step in a later job gets the same files."""
        installs, variables = self.owner.disk.installs, self._variables(step)
        key = (step["run"], variables["REQUIREMENT"], Path(variables["CONSTRAINTS"]).read_text())
        if key not in installs:
            if not self._shell(step)[0]:
                return False
            installs[key] = (self.owner.new_folder(), self.env["PATH"])
            link_tree(self.temp, installs[key][0])
        else:
            link_tree(installs[key][0], self.temp)
            self.env["PATH"] = installs[key][1]
        return True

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
        self.owner.log += f"--- {self.title}: {step['name']}\n{done.stdout}"
        self.owner.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        self.env["PATH"] = ":".join([*files["GITHUB_PATH"].read_text().splitlines(), self.env["PATH"]])
        return not done.returncode, dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())


def _listed(value):
    return [value] if isinstance(value, str) else value


def _rows(job, context):
    axes = expand(job.get("strategy", {}), context).get("matrix", {})
    if "include" in axes:
        return axes["include"]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _together(jobs):
    jobs = list(jobs)
    result = next(each for each in ("failure", "success", "skipped") if any(job["result"] == each for job in jobs))
    return {"result": result, "outputs": jobs[-1]["outputs"]}
