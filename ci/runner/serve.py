#!/usr/bin/env python3
"""Offer one GPU to GitHub Actions for one job, in a container that is then thrown away. Run it in a loop.

The token stays on the host. The container gets only a registration that is good for a single job.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from typing import Any

REGISTRATION = "ACTIONS_RUNNER_INPUT_JITCONFIG"


class GitHub:
    """An organization's runners."""

    def __init__(self, api: str, organization: str, token: str) -> None:
        self._base = f"{api.rstrip('/')}/orgs/{organization}/actions"
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}

    def group_id(self, name: str) -> int:
        groups = {each["name"]: each["id"] for each in self._ask("GET", "runner-groups?per_page=100")["runner_groups"]}
        if name not in groups:
            sys.exit(f"error: there is no runner group {name!r}; create it, or use one of: {', '.join(groups)}")
        return int(groups[name])

    def register(self, name: str, group: int, labels: list[str]) -> tuple[int, str]:
        reply = self._ask("POST", "runners/generate-jitconfig", name=name, runner_group_id=group, labels=labels)
        return reply["runner"]["id"], reply["encoded_jit_config"]

    def forget(self, runner: int) -> None:
        """GitHub removes a runner that has done its job, but not one that was stopped while it waited."""
        self._ask("DELETE", f"runners/{runner}")

    def _ask(self, method: str, path: str, **body: object) -> Any:
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"{self._base}/{path}", data, self._headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if method == "DELETE":
                return None
            fix = "check --org, and that the token may write the organization's self-hosted runners"
            sys.exit(f"error: GitHub answered {error.code} to {path}; {fix}")


def serve(args: argparse.Namespace) -> int:
    name = f"gpukiln-{uuid.uuid4().hex[:12]}"
    container = ["docker", "run", "--rm", "--gpus", f'"device={args.gpu}"', "--security-opt", "no-new-privileges"]
    if subprocess.run([*container, args.image, "nvidia-smi"], timeout=300, check=False).returncode:
        sys.exit(f"error: {args.image} cannot see GPU {args.gpu}; check the driver and NVIDIA's Container Toolkit")

    github = GitHub(args.api, args.org, args.token_file.read_text(encoding="utf-8-sig").strip())
    labels = [label.strip() for label in f"self-hosted,{args.labels}".split(",") if label.strip()]
    runner, registration = github.register(name, github.group_id(args.group), list(dict.fromkeys(labels)))
    try:
        job = [*container, "--name", name, "--shm-size", "2g", "--env", REGISTRATION, args.image, "./run.sh"]
        return subprocess.run(job, env={**os.environ, REGISTRATION: registration}, check=False).returncode
    finally:
        subprocess.run(["docker", "rm", "--force", name], capture_output=True, check=False)
        github.forget(runner)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--org", required=True, help="the GitHub organization")
    parser.add_argument("--group", required=True, help="the runner group, as in the matrix")
    parser.add_argument("--labels", required=True, help="the labels, as in the matrix, with commas between")
    parser.add_argument("--token-file", required=True, type=Path, help="a file that holds the token")
    parser.add_argument("--gpu", default="0", help="the GPU's index or UUID, or several with commas (default: 0)")
    parser.add_argument("--image", default="gpukiln-runner", help="built from the Dockerfile beside this script")
    parser.add_argument("--api", default="https://api.github.com", help="for GitHub Enterprise")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return serve(parser.parse_args())
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
