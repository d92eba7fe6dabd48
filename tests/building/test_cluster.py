"""`build --scheduler` has a Dask cluster compile, and whatever becomes of its workers, the wheel is one machine's."""

import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

import gpukiln
from support import dask_cluster
from support.dask_cluster import Cluster
from support.processes import processes_with, wait_until
from support.projects import Project, finish, output


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return dask_cluster.make_certificate(tmp_path_factory.mktemp("tls") / "cluster.pem")


@pytest.fixture
def cluster(tmp_path, certificate):
    with closing(Cluster(tmp_path / "cluster", certificate)) as started:
        yield started


@pytest.fixture
def cold(first_build, tmp_path):
    return first_build[0].copy(tmp_path, cache=False)


def is_one_machines(run, first_build):
    return [path.read_bytes() for path in run.artifacts(".whl")] == [first_build[1].artifacts(".whl")[0].read_bytes()]


def wait_for_a_shard(cluster, worker):
    """Its own process has begun to make the cache."""
    wait_until((cluster.folder / worker / "cache/objects").exists)


def processes_of(cache):
    return processes_with(f"GPUKILN_CACHE={cache}\0")


def test_workers_compile_everything_though_one_is_killed(cluster, cold, first_build):
    cluster.add_worker("steady")
    doomed = cluster.add_worker("doomed")
    build = cold.start("build", "--scheduler", cluster.address, **cluster.env)
    wait_for_a_shard(cluster, "doomed")
    doomed.kill()
    run = finish(build)
    assert (run.status, run.count("compiled"), run.count("device_compiles")) == (0, 0, 0), run.err
    assert "shard 1/2 has compiled" in run.err
    assert "shard 2/2 has compiled" in run.err
    assert is_one_machines(run, first_build)
    assert processes_of(cluster.folder / "doomed/cache") == set()

    cold.edit("tiny/csrc/two.cu", "0x62626201", "0x62626209")
    run = cold.build("--scheduler", cluster.address, **cluster.env)
    assert "shard 1/1 has compiled 1 source\n" in run.err
    assert (run.count("device_compiles"), run.holds(0x62626209)) == (0, True)


@pytest.mark.parametrize(("lost", "said"), [("worker", "no worker left"), ("scheduler", "is lost")])
@pytest.mark.slow
def test_without_its_cluster_the_build_ends_here(cluster, cold, first_build, lost, said):
    worker = cluster.add_worker("only")
    build = cold.start("build", "--scheduler", cluster.address, **cluster.env)
    wait_for_a_shard(cluster, "only")
    (worker if lost == "worker" else cluster.scheduler).kill()
    run = finish(build)
    assert (run.status, run.count("device_compiles")) == (0, 2), run.err
    assert said in run.err
    assert is_one_machines(run, first_build)


@pytest.mark.slow
def test_ctrl_c_stops_the_workers_compilers_too(cluster, cold):
    worker = cluster.add_worker("only")
    build = cold.start("build", "--scheduler", cluster.address, **cluster.env)
    wait_for_a_shard(cluster, "only")
    build.send_signal(signal.SIGINT)
    assert finish(build).status == 130
    wait_until(lambda: processes_of(cluster.folder / "only/cache") == {worker.pid})
    assert len(list(cluster.folder.glob("only/cache/objects/*/calls/*/*"))) < 3


@pytest.mark.slow
def test_a_worker_needs_nothing_of_this_machines_disk(cluster, tmp_path, settings):
    """The version comes from git, a patch lies outside the package, and a variable is passed on."""
    project = Project.create(tmp_path / "project", tiny={"patches": ["two.patch"], "pass_env": ["FLAGS"]})
    project.write("two.patch", "--- /dev/null\n+++ b/csrc/three.cu\n@@ -0,0 +1 @@\n+__global__ void three() {}\n")
    project.edit("tiny/pyproject.toml", '["setuptools"]', '["setuptools", "setuptools-scm"]')
    project.edit("tiny/pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]')
    project.edit("tiny/pyproject.toml", "[tool.setuptools]", '[tool.setuptools_scm]\nroot = ".."\n\n[tool.setuptools]')
    project.edit("tiny/setup.py", '["-Xcompiler"', '["-DV=" + self.distribution.get_version(), "-Xcompiler"')
    project.run("lock", "--no-ask")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v2.5"]):
        output(*git, *words, cwd=project.root)
    cluster.add_worker("only")
    build = project.start("build", "--scheduler", cluster.address, FLAGS="-DTWO=0x62626207", **cluster.env)
    wait_until(lambda: len(processes_of(cluster.folder / "only/cache")) > 1 or build.poll() is not None)
    project.root.rename(tmp_path / "away")
    wait_until(lambda: list(cluster.folder.glob("only/cache/objects/*/calls/*/*")) or build.poll() is not None)
    (tmp_path / "away").rename(project.root)
    run = finish(build)
    assert (run.status, run.count("compiled"), run.holds(0x62626207)) == (0, 0, True), run.err
    assert run.artifacts(".whl")[0].name.startswith("tiny-2.5+")


def test_a_cluster_that_cannot_compile_is_an_error_before_any_build(cluster, cold, tmp_path):
    def error(**env):
        run = cold.run("build", "--scheduler", cluster.address, **env)
        assert run.status != 0
        assert not (cold.cache / "objects").exists()
        return run.err

    assert "has no worker" in error(**cluster.env)
    assert "TLS__CLIENT__CERT" in error()
    strangers = dask_cluster.client_settings(dask_cluster.make_certificate(tmp_path / "other.pem"))
    assert "cannot reach a Dask scheduler" in error(**strangers)

    other = shutil.copytree(Path(gpukiln.__file__).parent, tmp_path / "other/gpukiln")
    (other / "newer.py").touch()
    cluster.add_worker("other", PYTHONPATH=str(other.parent))
    assert "has this gpukiln" in error(**cluster.env)


def test_loopback_needs_no_tls(tmp_path, cold):
    with closing(Cluster(tmp_path / "cluster")) as plain:
        run = cold.run("build", "--scheduler", plain.address.removeprefix("tcp://"))
    assert f"the scheduler at {plain.address} has no worker" in run.err


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("tcp://head.invalid:8786", "give tls://head.invalid:8786"),
        ("localhost.invalid:8786", "has no TLS"),
        ("tls://head.invalid", "write it as tls://HOST:8786"),
        ("http://127.0.0.1:1", "write it as"),
        ("", "write it as"),
    ],
)
def test_a_mistaken_address_is_refused_before_any_connection(tmp_path, address, said):
    run = Project.create(tmp_path).run("build", "--scheduler", address)
    assert (run.status, said in run.err) == (2, True)
