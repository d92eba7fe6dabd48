"""The health check against a stand-in driver, and the runner script against a stand-in Docker and GitHub."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from gpukiln.ci import health
from gpukiln.guest import trial_kernel

SERVE = Path(__file__).parents[2] / "ci/runner/serve.py"
DOCKER = """#!/bin/sh
echo "$* | $ACTIONS_RUNNER_INPUT_JITCONFIG" >> "$0.calls"
case "$*" in *"$FAILS") exit 3 ;; esac
"""
REPLIES = {
    "GET /orgs/acme/actions/runner-groups?per_page=100": {"runner_groups": [{"id": 5, "name": "gpu"}]},
    "POST /orgs/acme/actions/runners/generate-jitconfig": {"runner": {"id": 9}, "encoded_jit_config": "one-job"},
}


@pytest.fixture
def faults(settings, stand_in_driver):
    def check(*defines, sm=90, driver="580", disk=1):
        return health.faults(
            sm, driver, disk, replace(settings, environ={"LD_LIBRARY_PATH": stand_in_driver(*defines)})
        )

    return check


def test_a_healthy_runner_has_no_faults(faults):
    assert faults(driver="535") == []


@pytest.mark.parametrize(
    ("defines", "declared", "message"),
    [
        (["INIT=803"], {}, "library and kernel module differ"),
        (["LAUNCH=700"], {}, "cuLaunchKernel gave CUDA error 700"),
        (["LAUNCH=(abort(),0)"], {}, "it crashed"),
        (["ANSWER=41"], {}, "answered 41, not 42"),
        ([], {"sm": 80}, "(SM 90), not SM 80"),
        ([], {"driver": "9999"}, "not 9999"),
    ],
)
def test_a_broken_runner_is_told_why(faults, defines, declared, message):
    (fault,) = faults(*defines, **declared)
    assert message in fault


def test_a_full_disk_is_the_runners_fault(faults):
    (fault,) = faults(disk=10**18)
    assert "free some space" in fault


@pytest.mark.parametrize("sm", [50, 90, 120])
def test_the_kernel_compiles(toolkit, tmp_path, sm):
    (tmp_path / "answer.ptx").write_text(trial_kernel.PTX)
    subprocess.run(["ptxas", f"-arch=sm_{sm}", "answer.ptx", "-o", "cubin"], cwd=tmp_path, env=toolkit.env, check=True)
    assert b".text.answer" in (tmp_path / "cubin").read_bytes()


class Api(BaseHTTPRequestHandler):
    def answer(self):
        request = f"{self.command} {self.path}"
        self.server.seen.append((request, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
        known = self.headers["Authorization"] == "Bearer the-token"
        self.send_response(401 if not known else 200 if request in REPLIES else 404)
        self.end_headers()
        self.wfile.write(json.dumps(REPLIES.get(request)).encode())

    do_GET = do_POST = do_DELETE = answer


@pytest.fixture
def serve(tmp_path):
    """Runs the script; gives how it ended, the calls of docker, and the requests to the API."""
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def run(token="the-token\r\n", group="gpu", fails="nothing"):
            (tmp_path / "token").write_text(token)
            command = [sys.executable, SERVE, "--org=acme", f"--group={group}", "--labels=self-hosted, h100"]
            command += ["--token-file", tmp_path / "token", f"--api=http://127.0.0.1:{server.server_port}"]
            env = {"PATH": f"{tmp_path}:{os.defpath}", "FAILS": fails}
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            return done, (tmp_path / "docker.calls").read_text().splitlines(), server.seen

        yield run
        server.shutdown()


@pytest.mark.parametrize(("fails", "status"), [("nothing", 0), ("./run.sh", 3)])
def test_a_runner_serves_one_job_and_leaves_nothing(serve, fails, status):
    done, (_, job, removal), (_, (_, body), (forgetting, _)) = serve(fails=fails)
    asked = json.loads(body)
    assert done.returncode == status
    assert (asked["runner_group_id"], asked["labels"]) == (5, ["self-hosted", "h100"])
    assert job.startswith("run --rm ") and job.endswith(" gpukiln-runner ./run.sh | one-job")
    assert job.count("one-job") == 1 and "the-token" not in job
    assert removal.startswith(f"rm --force {asked['name']}")
    assert forgetting == "DELETE /orgs/acme/actions/runners/9"


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [({"fails": "nvidia-smi"}, "cannot see GPU 0"), ({"group": "gpus"}, "use one of: gpu"), ({"token": "old"}, "401")],
)
def test_a_machine_that_is_not_ready_never_registers(serve, spoiled, message):
    done, calls, requests = serve(**spoiled)
    assert (done.returncode, len(calls)) == (1, 1)
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not any(request.startswith("POST") for request, _ in requests)
