"""Builds in a real Docker, whose daemon writes as root whoever asks, as it does on GitHub's runners."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from gpukiln import matrix
from gpukiln.build.container import embedded_podman
from gpukiln.core import files
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import lock
from gpukiln.toolchain.provision import Provisioner
from gpukiln.toolchain.requirements import PODMAN
from support import docker_daemon, ordinary_user
from support.namespaces import needs_containers
from support.projects import Project, another_home, member, output
from support.repositories import Upstream, git_server
from support.scripted import left_in_out, with_script

pytestmark = needs_containers

USER = docker_daemon.GROUP
CELL = "tiny-cu129-py312"
IMAGE = "localhost/another:1"
PROXY = "http://someone:hunter2@127.0.0.1:1"
SEEING = """
env | grep -i _proxy= | sort >$OUT/proxies
ls /sys/class/net >$OUT/interfaces
git clone -q SERVER/library && cp library/file $OUT/cloned
curl -fsS SERVER/file >$OUT/fetched
"""
# git distrusts a repository that is another user's.
VERSION = 'setup(version=subprocess.getoutput("git describe --tags") if os.path.exists(".git") else "1.0", '


@dataclasses.dataclass
class DockerProject(Project):
    """With a `launcher`, an ordinary user runs its commands, and has all of their files in `folder`."""

    launcher: tuple = ()

    @property
    def folder(self):
        return self.root.parent

    def start(self, *arguments, **env):
        if arguments[0] == "build":
            arguments += ("--json",)
        if self.launcher:
            output("chown", "-R", f"{USER}:{USER}", *(path for path in self.root.iterdir() if path != self.dist))
        command = [*self.launcher, sys.executable, "-m", "gpukiln", *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        own_group = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        return subprocess.Popen(command, cwd=self.root, env=self.environ(**env), **pipes, **own_group)

    def shell(self, script):
        return self.run("shell", CELL, "--", "sh", "-c", script)

    def not_the_users(self):
        return output("find", self.folder, "!", "-user", USER).splitlines()


@pytest.fixture(scope="module")
def daemon(settings):
    if obstacle := docker_daemon.obstacle():
        pytest.skip(obstacle)
    with docker_daemon.running(settings) as running:
        proxies = dict.fromkeys(["httpProxy", "httpsProxy", "ftpProxy", "allProxy"], PROXY) | {"noProxy": "*"}
        config = Path(running.env["DOCKER_CONFIG"], "config.json")
        config.parent.mkdir()
        config.write_text(json.dumps({"proxies": {"default": proxies}}))
        yield running


@pytest.fixture(scope="module")
def with_podman(daemon, first_build, tmp_path_factory):
    """Both formats from the embedded Podman. Each holds its downloads, and what its build saw of the network."""
    site = tmp_path_factory.mktemp("site")
    Upstream.create(site / "library", {"file": "from git"}).git("tag", "v1")
    (site / "file").write_text("from the web")
    project = first_build[0].copy(tmp_path_factory.mktemp("podman"), cache=False)
    with git_server(site) as server:
        with_script(project, SEEING.replace("SERVER", server.url))
        downloads = [{"git": f"{server.url}/library", "rev": "v1"}, {"url": f"{server.url}/file"}]
        project.matrix({"downloads": downloads}, formats=["wheel", "conda"])
        project.edit("tiny/pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]')
        project.edit("tiny/setup.py", "setup(", VERSION)
        own = Upstream(project.root / "tiny")
        own.git("init", "-q")
        own.git("add", ".")
        own.commit({})
        own.git("tag", "v1.0")
        yield project, project.build(GPUKILN_ENGINE="embedded")


@pytest.fixture
def roots(daemon, with_podman, tmp_path):
    copy = with_podman[0].copy(tmp_path, cache=False)
    return DockerProject(copy.root, copy.cache, daemon.env)


@pytest.fixture
def users(daemon, with_podman, settings):
    """The same project, with an empty cache, and a home whose toolchains are links to root's."""
    with tempfile.TemporaryDirectory(prefix="user-") as name:
        folder = Path(name)
        home = folder / "home"
        for part in ("envs", "downloads"):
            (home / part).mkdir(parents=True)
            for made in (settings.home / part).glob("[!.]*"):
                if not made.name.startswith("git-"):
                    (home / part / made.name).symlink_to(made)
        copy = with_podman[0].copy(folder, cache=False)
        output("chown", "-hR", f"{USER}:{USER}", folder)
        env = {"HOME": name, "GPUKILN_HOME": str(home), "CONDA_CHANNEL_ALIAS": "http://127.0.0.1:1", **daemon.env}
        socket = Path(daemon.env["DOCKER_HOST"].removeprefix("unix://"))
        launcher = ordinary_user.launcher(USER, settings.home, folder, socket.parent)
        yield DockerProject(copy.root, copy.cache, env, tuple(launcher))


def hashes(run):
    return {path.name: files.sha256_file(path) for path in run.artifacts("")}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_root_gets_podmans_bytes_and_the_build_sees_no_proxy_of_dockers(roots, with_podman, daemon):
    run = roots.build()
    assert run.count("compiled") > 0
    seen = left_in_out(run)
    assert b"hunter2" not in seen.pop("proxies")
    assert seen == {"interfaces": b"lo\n", "cloned": b"from git", "fetched": b"from the web"}
    assert sorted(Path(name).suffix for name in hashes(run)) == [".conda", ".whl"]
    assert hashes(run) == hashes(with_podman[1])
    assert "localhost/gpukiln-build" in daemon.docker("images")
    assert not daemon.containers()


def test_an_ordinary_user_gets_the_same_bytes_and_owns_every_file(users, with_podman, daemon):
    run = users.build()
    assert run.count("compiled") > 0
    assert hashes(run) == hashes(with_podman[1])
    assert users.not_the_users() == []
    assert not daemon.containers()


@pytest.mark.slow
def test_an_ordinary_user_has_a_shell_in_the_tree_of_a_failed_build(users, daemon):
    with_script(users, "mkdir -m 700 private && echo kept >private/file && false")
    assert users.run("build", "--format", "wheel").statuses == {"failed"}
    assert users.not_the_users() == []

    run = users.shell("cat csrc/scripted/private/file && mkdir -m 700 new && touch new/file && exit 7")
    assert (run.status, run.out) == (7, "kept\n"), run.err
    assert users.not_the_users() == []
    assert not daemon.containers()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_build_leaves_no_container(users, daemon, ending):
    users.edit(
        "tiny/setup.py",
        "import glob",
        "import os\nos.system('mkdir -p /opt/kiln/run/a/b; echo STALLED $TOKEN; sleep 600')\nimport glob",
    )
    users.matrix({"pass_env": ["TOKEN"]}, formats=["wheel", "conda"])
    child = users.start("build", TOKEN="open-sesame")
    log = users.dist / f"logs/{CELL}.log"
    wait_until(lambda: child.poll() is not None or (log.exists() and "STALLED" in log.read_text()))
    assert child.poll() is None, child.communicate()
    kept_by_docker = daemon.docker("inspect", "--format={{.HostConfig.LogConfig.Type}}", *daemon.containers())
    assert set(kept_by_docker.split()) == {"none"}  # its own log would have the secret unmasked

    os.killpg(child.pid, ending)
    child.communicate()
    if ending == signal.SIGKILL:  # the next run takes the files back
        wait_until(lambda: not daemon.containers())
        assert users.not_the_users()
        users.write("tiny/setup.py", "raise SystemExit(1)")
        users.run("build", TOKEN="open-sesame")
    assert not daemon.containers()
    assert users.not_the_users() == []
    assert list((users.folder / "home/work").iterdir()) == []


@pytest.fixture(scope="module")
def image_to_import(tmp_path_factory):
    """The arguments for an image unlike ours: this machine's shells and glibc, a user, variables, and a banner."""
    root = tmp_path_factory.mktemp("image")
    libraries = Path("usr/lib", sysconfig.get_config_var("MULTIARCH"))
    for folder in (libraries, "usr/bin", "usr/lib64", "usr/share", "etc", "home/app", "tmp"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("c", "m", "mvec", "dl", "pthread", "rt", "util", "resolv", "gcc_s", "z", "tinfo"):
        for library in Path("/", libraries).glob(f"lib{name}.so.?"):
            shutil.copy(library, root / libraries)
    shutil.copy("/lib64/ld-linux-x86-64.so.2", root / "usr/lib64")
    for program in ("sh", "bash", "env"):
        shutil.copy(f"/bin/{program}", root / "usr/bin")
    (root / "usr/share/flavour").write_text("the image's own\n")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n")
    (root / "banner").write_text('#!/bin/sh\necho "== WELCOME =="\ncd /home/app && exec "$@"\n')
    (root / "banner").chmod(0o755)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    with tarfile.open(root.with_suffix(".tar"), "w") as tar:
        tar.add(root, ".")
    changes = ['ENTRYPOINT ["/banner"]', "USER app", "WORKDIR /home/app"]
    changes += ["ENV FLAVOUR=plain", "ENV PATH=/opt/none", "ENV CC=false"]
    return [*(f"--change={change}" for change in changes), root.with_suffix(".tar"), IMAGE]


def check_named_image(project):
    with_script(project, "cp /usr/share/flavour $OUT/file; echo $FLAVOUR >$OUT/variable")
    project.matrix(image=IMAGE, formats=["wheel", "conda"])
    run = project.build()
    assert left_in_out(run) == {"file": b"the image's own\n", "variable": b"plain\n"}
    assert len(run.artifacts(".conda")) == 1
    assert project.shell("echo $FLAVOUR $PWD; id -u").out == "plain /project\n0\n"


def test_a_named_image_lends_its_files_and_variables_but_not_its_user_or_entry_point(roots, daemon, image_to_import):
    daemon.docker("import", *image_to_import)
    check_named_image(roots)


@pytest.mark.slow
def test_so_it_does_in_the_embedded_podman(roots, settings, image_to_import, tmp_path):
    home = another_home(tmp_path / "home", settings)
    roots.env = {"GPUKILN_HOME": str(home), "GPUKILN_ENGINE": "embedded"}
    own = Settings.from_environ(roots.environ())
    locked = lock.current(matrix.load(roots.root / "matrix.yaml"), own, Reporter())
    prefix = Provisioner(locked, own, Reporter()).conda_env(PODMAN, None, facts.PLATFORMS[facts.DEFAULT_PLATFORM])
    env = embedded_podman.set_up(prefix, own, IMAGE).environment(own)
    output("podman", "import", *image_to_import, env=env)
    check_named_image(roots)


@pytest.mark.slow
def test_stock_cibuildwheel_takes_what_render_writes(roots):
    roots.edit("matrix.yaml", "- conda\n", "")
    assert roots.run("render").status == 0
    folder = roots.root / "rendered" / CELL
    output(folder / "build.sh", env=roots.environ(PATH=f"{Path(sys.executable).parent}:{roots.env['PATH']}"))
    (wheel,) = folder.glob("wheelhouse/*.whl")
    assert member(wheel, "out/fetched") == b"from the web"


def test_the_reason_that_docker_cannot_start_is_its_own_line_and_not_its_last(roots):
    roots.matrix(image="localhost/Upper-Case")
    assert "\n  docker: invalid reference format" in roots.run("build").cell["message"]
