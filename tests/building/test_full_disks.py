"""A cache that cannot be written costs only time, and any other full disk is named by its path."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from gpukiln.build.cache.shared import Shared, writable_folder
from gpukiln.build.cache.store import Store
from gpukiln.build.container import full_disks
from gpukiln.build.container.engine import Engine
from gpukiln.core import files, process
from gpukiln.core.errors import CommandError, KilnError, explain
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.model import manifest
from support.namespaces import needs_namespaces

STORED = Path(__file__).parents[1] / "released/stored/built"


class Warnings(Reporter):
    def __init__(self):
        self.texts = []

    def warn(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("blocked", ["cache", "cache/locks", "cache/artifacts"])
def test_the_home_keeps_an_artifact_that_the_cache_cannot_take(blocked, tmp_path):
    files.write(tmp_path / blocked, "a file, where a folder should be")
    warnings = Warnings()
    store = Store(Shared(Settings(home=tmp_path / "home", cache=tmp_path / "cache"), warnings), warnings)
    artifact = manifest.read(STORED).artifacts[0]
    assert store.get(artifact.fingerprint) is None
    store.put(artifact, {path: STORED / path for path in (artifact.path, artifact.suite)})
    kept = store.get(artifact.fingerprint).artifact_file
    assert kept.is_relative_to(tmp_path / "home")
    assert files.sha256_file(kept) == artifact.sha256
    (warning,) = warnings.texts
    assert f"GPUKILN_CACHE, {tmp_path / 'cache'}:" in warning


def test_objects_go_to_the_home_only_if_the_cache_cannot_take_them(tmp_path):
    settings = Settings(home=tmp_path / "home", cache=tmp_path / "cache")
    files.write(tmp_path / "cache/objects/blocked", "")
    assert writable_folder(settings, "objects/open") == tmp_path / "cache/objects/open"
    assert writable_folder(settings, "objects/blocked") == tmp_path / "home/cache/objects/blocked"


def test_a_build_goes_on_with_a_cache_that_cannot_be_written(built, tmp_path):
    built.write("tiny/tiny/new.py", f"PLACE = {str(tmp_path)!r}  # so that the home has no such wheel\n")
    (tmp_path / "file").touch()
    run = built.build(GPUKILN_CACHE=str(tmp_path / "file"))
    assert run.statuses == {"built"}
    assert run.err.count("cannot write to GPUKILN_CACHE") == 1


@needs_namespaces
def test_a_cache_on_a_full_disk_is_named_and_still_read(built, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    fill = 'mount -t tmpfs -o size=8m none "$0" && cp -R ../cache/artifacts "$0"; cat /dev/zero >"$0/fill"; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", fill, small]
    command += [sys.executable, "-m", "gpukiln", "build"]
    env = built.environ(GPUKILN_CACHE=str(small), GPUKILN_HOME=str(tmp_path / "home"))
    done = subprocess.run(command, cwd=built.root, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count(f"cannot write to GPUKILN_CACHE, {small}: No space left") == 1
    assert [cell.status for cell in manifest.read(built.dist).cells] == ["cached"]


def test_a_log_with_no_room_is_named_and_its_program_is_not_left_waiting():
    with pytest.raises(OSError, match="No space") as raised:
        process.run([sys.executable, "-c", "print('x' * 2**22)"], env={}, log=Path("/dev/full"))
    assert explain(raised.value).message == "the disk is full at /dev/full"


def test_a_copy_that_finds_no_room_names_its_target():
    error = OSError(errno.ENOSPC, "No space left on device", "/source", None, "/target")
    assert explain(error).message == "the disk is full at /target"


@pytest.mark.parametrize(
    ("written", "full"),
    [
        (f"{container_paths.OBJECTS}/ab", "objects"),
        (f"{container_paths.RUN}/tree/a", "work"),
        ("/tmp/k.o", "storage"),
    ],
)
def test_a_containers_lack_of_space_is_traced_to_the_hosts_folder(written, full, tmp_path):
    engine = Engine("podman", {}, "image", tmp_path, own_storage=tmp_path / "storage")
    mounts = {container_paths.OBJECTS: tmp_path / "objects"}
    with pytest.raises(KilnError) as raised, full_disks.named(engine, tmp_path / "work", mounts):
        raise CommandError("it failed", f"cp: error writing '{written}': No space left on device\n")
    assert raised.value.message == f"the disk is full at {tmp_path / full}"
