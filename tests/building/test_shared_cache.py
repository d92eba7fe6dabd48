"""The cache in a real S3 server and in a read-only folder. Whatever is wrong with it, the result is right."""

import json

import pytest

from support.projects import another_home, engine_for_another_home
from support.servers import s3_environ, s3_server


@pytest.fixture(scope="module")
def server(conda_tool):
    with s3_server(conda_tool("seaweedfs")) as running:
        yield running


@pytest.fixture
def machine(first_build, settings, tmp_path):
    """Each call gives a new checkout with a home of its own, which shares only toolchains and downloads."""

    def make(name, **env):
        project = first_build[0].copy(tmp_path / name, cache=False)
        home = another_home(tmp_path / name / "home", settings)
        project.env = {"GPUKILN_HOME": str(home), **engine_for_another_home(settings), **env}
        return project

    return make


def test_a_bucket_serves_artifacts_and_objects_to_other_machines_and_survives_damage(server, machine, first_build):
    url = server.new_url()
    bucket, shared = server.open(url), {**server.environ, "GPUKILN_CACHE": url}
    good = first_build[1].artifacts(".whl")[0].read_bytes()
    assert machine("writer", **shared).build().statuses == {"built"}
    assert machine("reader", **shared).build().statuses == {"cached"}

    keys = [entry.key for entry in bucket.list()]
    fork = machine("fork", GPUKILN_CACHE_READ_ONLY="1", **shared)
    fork.edit("tiny/tiny/__init__.py", "def main", "def other")
    run = fork.build()
    assert (run.statuses, run.count("replayed"), run.count("compiled")) == ({"built"}, 3, 0)
    assert [entry.key for entry in bucket.list()] == keys

    for key in keys:
        if not key.endswith("/entry"):
            data = bytearray(bucket.get(key))
            data[len(data) // 4] ^= 0xFF
            bucket.put(key, bytes(data))
    run = machine("unlucky", **shared).build()
    assert (run.statuses, run.count("replayed")) == ({"built"}, 0)
    assert "is damaged" in run.err
    assert run.artifacts(".whl")[0].read_bytes() == good


def test_a_failed_build_resumes_on_another_machine(server, machine):
    shared = {**server.environ, "GPUKILN_CACHE": server.new_url()}
    failing = machine("failing", **shared)
    failing.write("tiny/csrc/two.cu", "#error not today\n")
    assert failing.run("build").status == 1
    run = machine("next", **shared).build()
    assert (run.count("replayed"), run.count("device_compiles")) == (1, 1)


def test_a_dead_server_costs_one_warning(machine):
    run = machine("alone", GPUKILN_CACHE="s3://nowhere/cache", **s3_environ("http://127.0.0.1:1")).build()
    assert run.statuses == {"built"}
    assert run.err.count("going on without the shared cache") == 1


def test_a_read_only_folder_is_read_and_left_as_it_was(built, machine):
    before = {path: path.stat().st_mtime_ns for path in built.cache.rglob("*")}
    project = machine("fork", GPUKILN_CACHE=str(built.cache), GPUKILN_CACHE_READ_ONLY="1")
    assert project.build().statuses == {"cached"}
    assert {path: path.stat().st_mtime_ns for path in built.cache.rglob("*")} == before


def test_cache_shows_sizes_and_rates_and_prunes_to_a_size(built, tmp_path):
    built.build()
    built.env = {"GPUKILN_HOME": str(tmp_path / "home")}
    shown = json.loads(built.run("cache").out)
    assert shown["rates"]["cells"] == {"hits": 1, "misses": 1}
    assert shown["rates"]["device_compiles"] == {"hits": 0, "misses": 2}
    total = shown["bytes"]["artifacts"] + shown["bytes"]["objects"]
    left = json.loads(built.run("cache", "--prune", total // 2).out)["bytes"]
    assert 0 < left["artifacts"] + left["objects"] <= total // 2
    assert left["artifacts"] == shown["bytes"]["artifacts"]  # it was used last
    assert built.run("cache", "--prune", "lots").status == 2
