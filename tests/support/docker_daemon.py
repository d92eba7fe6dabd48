"""A Docker daemon of the tests' own, from the system's packages, which are unpacked and never installed."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpukiln.core.progress import Reporter
from gpukiln.toolchain import envs
from support.projects import output

GROUP = 54321  # which may use the socket, and needs no line in /etc/group
_PACKAGES = ("docker.io", "containerd", "runc")
_NAMESPACES = ("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")


@dataclass(frozen=True)
class Daemon:
    env: dict  # for gpukiln, or for the client

    def docker(self, *arguments, **options):
        return output("docker", *arguments, env=self.env, **options)

    def containers(self):
        return self.docker("ps", "--all", "--quiet").split()


def obstacle():
    """Why no daemon can start here, or ""."""
    if os.getuid() != 0:
        return "a Docker daemon needs root"
    if not shutil.which("apt-get"):
        return "Docker's programs are fetched with apt"
    if subprocess.run([*_NAMESPACES, "true"], capture_output=True, check=False).returncode:
        return "a Docker daemon needs namespaces, which are denied"
    if not any(os.access(path, os.W_OK) for path in Path("/sys/fs/cgroup").glob("**/cgroup.procs")):
        return "a Docker daemon needs cgroups, which are read-only"
    return ""


@contextmanager
def running(settings):
    programs = envs.ensure("test-docker", _PACKAGES, _unpack, settings, Reporter())
    path = os.pathsep.join([f"{programs}/usr/bin", f"{programs}/usr/sbin", os.environ["PATH"]])
    with tempfile.TemporaryDirectory(prefix="dockerd-") as name:  # a socket's path must be short
        folder = Path(name)
        folder.chmod(0o755)
        env = {"PATH": path, "DOCKER_HOST": f"unix://{folder}/socket", "DOCKER_CONFIG": f"{folder}/client"}
        script = Path(__file__).with_suffix(".sh")
        command = ["setpriv", "--pdeathsig=KILL", *_NAMESPACES, "bash", script, folder, str(GROUP), folder.name]
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(command, env={"PATH": f"{path}:/usr/sbin:/sbin"}, stdout=log, stderr=log)
        try:
            while subprocess.run(["docker", "version"], env=env, capture_output=True, check=False).returncode:
                assert child.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield Daemon(env | {"GPUKILN_ENGINE": "docker"})
        finally:
            child.kill()
            child.wait()
            _remove_cgroups(folder.name)


def _unpack(scratch, _final):
    """Download from the machine's apt sources, with lists of our own."""
    with tempfile.TemporaryDirectory() as state:
        Path(state, "partial").mkdir()
        apt = [f"-oDir::State::Lists={state}", f"-oDir::Cache={state}", "-oDebug::NoLocking=true"]
        output("apt-get", *apt, "-oAcquire::Languages=none", "update")
        packages = list(_PACKAGES)
        if output("apt-cache", *apt, "search", "--names-only", "^docker-cli$"):  # apart from the daemon in Debian 13
            packages.append("docker-cli")
        output("apt-get", *apt, "download", *packages, cwd=state)
        for package in Path(state).glob("*.deb"):
            output("dpkg", "--extract", package, scratch)


def _remove_cgroups(name):
    """Each can go once the kernel has ended the last of the daemon's processes."""
    root = Path("/sys/fs/cgroup")
    for _ in range(100):
        left = [*root.glob(f"{name}/**/"), *root.glob(f"*/{name}/**/")]
        if not left:
            return
        for cgroup in sorted(left, reverse=True):
            with suppress(OSError):
                cgroup.rmdir()
        time.sleep(0.1)
