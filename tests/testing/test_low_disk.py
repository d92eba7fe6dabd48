"""--low-disk, with real environments. The suite looks at what is on the disk while it runs."""

import time

import pytest

from gpukiln.testing import low_disk
from support.indexes import add_wheel
from support.servers import Files, http_server

pytestmark = pytest.mark.heavy

PYTHONS = ("3.11", "3.12")
ONLY_MINE = """
import pathlib, sys

def test_no_other_python_is_there():
    (archive,) = pathlib.Path({home!r}).rglob("python-3.*.conda")
    assert archive.name.startswith("python-3.%d." % sys.version_info.minor)
"""
NO_ARCHIVE = """
import pathlib, ssl

def test_openssl_works_and_its_archive_has_gone():
    assert ssl.OPENSSL_VERSION
    assert not list(pathlib.Path({home!r}).rglob("openssl-*.conda"))
"""


@pytest.mark.slow
def test_one_pythons_dependencies_are_there_at_a_time_and_none_afterwards(box, make, tmp_path):
    home = tmp_path / "home"
    make(ONLY_MINE.format(home=str(home)), pythons=PYTHONS)
    box.setenv("GPUKILN_HOME", str(home))
    result = box.run("test", "--gpu", "off", "--low-disk", "--json")

    runs = [(run["python"], run["passed"]) for run in result.json["runs"] if run["device"] == "cpu"]
    assert runs == [(python, 1) for python in PYTHONS], result.err
    assert sum(path.stat().st_size for path in home.rglob("*") if path.is_file()) < 10**6


def test_a_large_archive_goes_once_it_is_unpacked_and_its_package_serves_the_whole_turn(
    box, make, tmp_path, monkeypatch
):
    home = tmp_path / "home"
    for package in ("one", "two"):
        make(NO_ARCHIVE.format(home=str(home)), package=package, format="conda")
    monkeypatch.setattr(low_disk, "LARGE_ARCHIVE", 2 * 10**6)
    box.setenv("GPUKILN_HOME", str(home))
    result = box.run("test", "--gpu", "off", "--low-disk", "--json")
    assert [run["passed"] for run in result.json["runs"] if run["device"] == "cpu"] == [1, 1], result.err


class SlowWheels(Files):
    def do_GET(self):
        if self.path.endswith(".whl"):
            time.sleep(0.5)  # long enough for another install to want it too
        super().do_GET()


def test_environments_that_are_made_side_by_side_share_one_copy_of_a_dependency(box, make, tmp_path):
    add_wheel(tmp_path / "index", "large", "1.0")
    for package in ("one", "two"):
        make(package=package, requires=("large",))
    box.setenv("GPUKILN_HOME", str(tmp_path / "home"))
    box.setenv("PIP_CONFIG_FILE", "/dev/null")
    with http_server(tmp_path / "index", SlowWheels) as index:
        box.setenv("PIP_INDEX_URL", index.url)
        assert box.run("test", "--gpu", "off", "--jobs", "2").status == 0
    assert len(list(tmp_path.glob("home/uv/archive-v*/*/large"))) == 1
