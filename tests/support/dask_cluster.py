"""A real Dask scheduler and real workers on loopback. Each worker has a cache and a folder of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.processes import wait_until
from support.projects import output

DASK = Path(sys.executable).with_name("dask")
ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def make_certificate(path):
    """As docs/shards.md does."""
    output("openssl", "req", "-x509", "-nodes", "-days", 365, "-subj", "/CN=kiln", "-keyout", path, "-out", path)
    return path


def client_settings(certificate):
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    return {f"{prefix}CA_FILE": str(certificate), f"{prefix}CLIENT__CERT": str(certificate)}


class Cluster:
    def __init__(self, folder, certificate=None):
        self.folder = folder
        self.env = client_settings(certificate) if certificate else {}
        self._tls = [f"--tls-ca-file={certificate}", f"--tls-cert={certificate}"] if certificate else []
        self._started = []
        folder.mkdir()
        file = folder / "scheduler.json"
        protocol = "tls" if certificate else "tcp"
        self.scheduler = self._start(
            "scheduler", "scheduler", "--port=0", f"--protocol={protocol}", f"--scheduler-file={file}"
        )
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, name, **env):
        cache = {"GPUKILN_CACHE": str(self.folder / name / "cache")}
        worker = self._start(name, "worker", self.address, "--nthreads=1", "--no-nanny", env=cache | env)
        wait_until(lambda: "Registered to" in (self.folder / name / "log").read_text())
        return worker

    def close(self):
        for child in self._started:
            child.kill()
            child.wait()

    def _start(self, name, *arguments, env=None):
        (self.folder / name).mkdir()
        with (self.folder / name / "log").open("w") as log:
            child = subprocess.Popen(
                [DASK, *arguments, *ON_LOOPBACK, *self._tls],
                cwd=self.folder / name,
                env={**os.environ, "CI": "", "DASK_TEMPORARY_DIRECTORY": str(self.folder / name), **(env or {})},
                stdout=log,
                stderr=log,
            )
        self._started.append(child)
        return child
