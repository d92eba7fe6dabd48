"""matrix.lock, and what a user is told when it, a download or the network is at fault."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpukiln.cli import main
from gpukiln.core.settings import Settings
from gpukiln.toolchain import conda_packages, lock_file, tool_bounds
from gpukiln.toolchain.channels import channel_url
from gpukiln.toolchain.pins import NcclPin
from support.projects import Project

pytestmark = pytest.mark.heavy

DEAD = "http://127.0.0.1:1"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("lock"))
    assert project.run("lock").status == 0
    return project


@pytest.fixture
def locked(original, tmp_path):
    return original.copy(tmp_path, cache=False)


def test_it_pins_a_gcc_that_nvcc_accepts_the_old_sysroot_and_the_build_requirements(locked):
    lock = lock_file.read(locked.root / "matrix.lock")
    (toolchain,) = [
        {pin.name: pin.version for pin in pins} for want, pins in lock.conda.items() if want.label == "cuda-12.9"
    ]
    assert toolchain["gxx_impl_linux-64"].startswith("14.")
    assert (toolchain["sysroot_linux-64"], toolchain["cuda-version"]) == ("2.28", "12.9")
    assert {"build", "setuptools"} <= {pin.name for pins in lock.wheels.values() for pin in pins}


def test_locking_again_needs_no_network_and_changes_nothing(locked):
    before = (locked.root / "matrix.lock").read_bytes()
    assert locked.run("lock", CONDA_CHANNEL_ALIAS=DEAD, UV_DEFAULT_INDEX=DEAD).status == 0
    assert (locked.root / "matrix.lock").read_bytes() == before


def test_a_stale_lock_is_refused_in_ci_and_extended_by_lock(locked):
    before = lock_file.read(locked.root / "matrix.lock")
    locked.edit("tiny/pyproject.toml", '["setuptools"]', '["setuptools", "six"]')
    for run in (locked.run("build", CI="true"), locked.run("lock", "--check")):
        assert run.status == 2
        assert re.search(r"matrix\.lock is stale: .*six.*\n  fix: run gpukiln lock", run.err)
    assert locked.run("lock").status == 0
    assert lock_file.read(locked.root / "matrix.lock").conda == before.conda
    assert locked.run("lock", "--check").status == 0


def test_an_upgrade_says_what_changed(locked, capsys):
    newest = (locked.root / "matrix.lock").read_text()
    (version,) = set(re.findall(r'file = "setuptools-([^-]+)-py3', newest))
    older = newest.replace(f'"setuptools-{version}-py3', '"setuptools-70.0-py3')
    locked.write("matrix.lock", older)
    change = {"kind": "wheel", "name": "setuptools", "old": "70.0", "new": version, "environments": ["requires-3.12"]}
    assert json.loads(locked.run("lock", "--upgrade").out)["changes"] == [change]

    locked.write("matrix.lock", older)
    for expected in (rf"\nwheel +setuptools +70.0 +{version} +requires-3.12\n", "Nothing is newer"):
        assert main(["lock", "--upgrade", "-f", str(locked.root / "matrix.yaml")]) == 0
        assert re.search(expected, capsys.readouterr().out)


def test_an_upgrade_keeps_the_pin_of_a_static_nccl_that_it_cannot_get(locked):
    source = {"url": f"{DEAD}/nccl.txz", "sha256": "1" * 64}
    locked.matrix({"libraries": ["nccl"]}, nccl=["static"], static_nccl={"12": [source]})
    pins = {"12.9": NcclPin("12.9", "url nccl.txz", source["sha256"])}
    path = locked.root / "matrix.lock"
    lock_file.write(path, replace(lock_file.read(path), static_nccl=pins))
    run = locked.run("lock", "--upgrade")
    assert (run.status, "Its pin stays" in run.err) == (0, True), run.err
    assert lock_file.read(path).static_nccl == pins


def test_a_tool_outside_its_bound_makes_the_lock_stale_and_only_its_environment_is_solved_again(locked):
    locked.matrix(formats=["conda"])
    assert locked.run("lock").status == 0
    before = (locked.root / "matrix.lock").read_text()
    locked.write("matrix.lock", re.sub(r'"conda-build-[0-9][^-]+-', '"conda-build-99.0.0-', before))
    run = locked.run("build", CI="true")
    assert (run.status, "it pins conda-build 99.0.0, and this gpukiln needs >=" in run.err) == (2, True)
    assert locked.run("lock").status == 0
    assert (locked.root / "matrix.lock").read_text() == before


def test_the_solver_is_held_to_the_bounds(monkeypatch, settings):
    monkeypatch.setitem(tool_bounds.BOUNDS, "conda-build", ">=24.3,<24.4")
    pins = conda_packages.solve(tool_bounds.bounded(["conda-build"]), settings)
    assert [pin.version for pin in pins if pin.name == "conda-build"] == ["24.3.0"]


def test_crlf_and_a_bom_read_the_same(locked):
    path = locked.root / "matrix.lock"
    clean = lock_file.read(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert lock_file.read(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "from a newer gpukiln"),
        ("[[conda]]", "<<<<<<< HEAD", "is damaged"),
        ('file = "', 'file = "../', "is damaged"),
    ],
)
def test_a_lock_that_cannot_be_read_is_left_alone(locked, old, new, message):
    locked.edit("matrix.lock", old, new)
    run = locked.run("build")
    assert (run.status, message in run.err) == (2, True)
    assert new in (locked.root / "matrix.lock").read_text()


def test_version_1_opens_whole_and_is_written_back_the_same(tmp_path):
    stored = Path(__file__).with_name("version-1.lock")
    lock = lock_file.read(stored)
    assert all([lock.conda, lock.wheels, lock.sdists, lock.static_nccl])
    lock_file.write(tmp_path / "again.lock", lock)
    assert (tmp_path / "again.lock").read_text() == stored.read_text()


def test_a_wrong_hash_is_refused_and_nothing_is_kept(locked, settings):
    text = (locked.root / "matrix.lock").read_text()
    locked.write("matrix.lock", re.sub(r'(file = "which-[^"]+", sha256 = ")\w+', rf"\g<1>{'0' * 64}", text))
    run = locked.run("build")
    assert run.status == 1
    assert re.match(r"which-\S+ has the wrong hash", run.cell["message"])
    assert not list(settings.home.glob(f"downloads/{'0' * 64}/*"))


@pytest.mark.parametrize("command", [["build"], ["lock", "--upgrade"]])
def test_no_network_has_its_own_message(locked, tmp_path, command):
    run = locked.run(*command, GPUKILN_HOME=str(tmp_path / "home"), CONDA_CHANNEL_ALIAS=DEAD)
    assert run.status == 1
    assert "no network" in run.err


@pytest.mark.parametrize(
    "keys",
    [
        {"system_libraries": [{"package": "zlib 0.0.0.1"}]},
        {"system_libraries": [{"package": "zlib 0.0.0.1.*"}]},
        {"tools": ["zlib 0.0.0.1.*"]},
    ],
)
def test_a_requirement_that_does_not_exist_is_bad_input(locked, keys):
    locked.matrix(keys)
    run = locked.run("lock")
    assert (run.status, "no set of conda packages satisfies zlib" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("condarc", "url"),
    [
        ("channel_alias: http://127.0.0.1/all/", "http://127.0.0.1/all/conda-forge"),
        ("custom_channels: {conda-forge: 'http://127.0.0.1/one'}", "http://127.0.0.1/one/conda-forge"),
        ("mirrored_channels: {conda-forge: ['http://127.0.0.1/cf']}", "http://127.0.0.1/cf"),
    ],
)
def test_the_users_mirror_applies(tmp_path, condarc, url):
    (tmp_path / ".condarc").write_text(condarc)
    assert channel_url("conda-forge", Settings(tmp_path, tmp_path, environ={"HOME": str(tmp_path)})) == url
