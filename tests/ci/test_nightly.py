"""The versions of nightlies, in pip's order and in conda's."""

import subprocess
from datetime import datetime

import pytest
from packaging.version import Version

from gpukiln.cli import main
from gpukiln.model import nightly

FIRST_RELEASES_STAMP = 202612251747
TIMES = [
    datetime(2026, 12, 31, 23, 58),
    datetime(2026, 12, 31, 23, 59),
    datetime(2027, 1, 1, 0, 0),
    datetime(2099, 12, 31, 23, 59),
]
# A project's own version, what its nightlies must outrank, and the next version that it could release.
LADDERS = [
    ("1.0", [f"1.0.dev{FIRST_RELEASES_STAMP}", "1.0"], "1.0.post1"),
    ("1.0", ["1.0"], "1.0.1"),
    ("1.0.0", [f"1.0.0.dev{FIRST_RELEASES_STAMP}", "1.0.0"], "1.0.1"),
    ("1.0.post1", [f"1.0.post1.dev{FIRST_RELEASES_STAMP}", "1.0.post1"], "1.0.post2"),
    ("2.0rc1", [f"2.0rc1.dev{FIRST_RELEASES_STAMP}", "2.0rc1"], "2.0rc2"),
    ("1.1.dev0", ["1.0", "1.1.dev0"], "1.1"),
    ("1.0.1.dev3+g1234abc", ["1.0", "1.0.1.dev3"], "1.0.1"),
]
IS_ASCENDING = """
import sys
from conda.models.version import VersionOrder
for line in sys.stdin:
    versions = [VersionOrder(text) for text in line.split()]
    print(all(lower < higher for lower, higher in zip(versions, versions[1:])))
"""


def ladder(own, below, above):
    return [*below, *(nightly.version(Version(own), nightly.stamp(time), post=True) for time in TIMES), above]


def test_a_stamp_fits_conda_and_is_new_each_minute():
    assert [nightly.stamp(time) for time in TIMES] == [263652358, 263652359, 270010000, 993652359]
    assert nightly.stamp(TIMES[-1]) < 2**31


@pytest.mark.parametrize(("own", "below", "above"), LADDERS)
def test_pip_sorts_nightlies_by_time_and_between_the_releases(own, below, above):
    versions = [Version(text) for text in ladder(own, below, above)]
    assert versions == sorted(set(versions))
    assert all(version.is_devrelease for version in versions[len(below) : -1])


def test_conda_sorts_them_the_same(conda_clients):
    lines = "\n".join(" ".join(ladder(*each)) for each in LADDERS)
    python = conda_clients["conda"].with_name("python")
    answers = subprocess.run([python, "-c", IS_ASCENDING], input=lines, capture_output=True, text=True, check=True)
    assert answers.stdout.split() == ["True"] * len(LADDERS)


def test_without_post_the_version_only_gains_its_ending():
    assert nightly.version(Version("1.0"), FIRST_RELEASES_STAMP, post=False) == "1.0.dev202612251747"


def test_post_needs_a_nightly(repository, capsys):
    assert main(["build", "-f", str(repository.matrix().file), "--post"]) == 2
    assert "add --nightly N" in capsys.readouterr().err


@pytest.mark.parametrize(("stamp", "warned"), [(2**31 - 1, False), (2**31, True)])
def test_a_stamp_that_conda_may_refuse_is_warned_of(repository, capsys, stamp, warned):
    repository.write("matrix.lock", "damaged, so that nothing is built")
    main(["build", "-f", str(repository.matrix().file), f"--nightly={stamp}"])
    assert ("take a shorter stamp" in capsys.readouterr().err) == warned
