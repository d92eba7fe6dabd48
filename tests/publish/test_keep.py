"""Removing old nightlies from a folder and a bucket."""

import itertools
import json
from functools import partial

import pytest

from gpukiln.core.progress import Reporter
from gpukiln.publish import publish
from gpukiln.publish.site import Site
from support.artifacts import Spec, make_dist
from support.sites import Meddled, Place, listed


def nightly(stamp, package="demo", **more):
    return [Spec(package, form, f"1.0.dev{stamp}", **more) for form in ("wheel", "conda")]


def versions(place, package="demo"):
    return {artifact.version.partition("+")[0] for artifact in place.artifacts() if artifact.package == package}


@pytest.fixture
def folder(tmp_path):
    """Publishes wheels of these versions to a folder, and gives the versions that it then has."""

    def run(*stamps, keep=None):
        make_dist(tmp_path / "dist", *(Spec(version=version) for version in stamps))
        publish(tmp_path / "dist", Site(run.place.store), Reporter(), keep=keep)
        return versions(run.place)

    run.place = Place(tmp_path / "site")
    return run


def test_the_newest_of_each_package_stay_and_so_does_every_release(place, release):
    releases = [Spec(version=version) for version in ("0.8", "0.9rc1", "0.9.post1")]
    release(*releases, *nightly(8), *nightly(9), *nightly(9, cuda="13.0"), *nightly(1, "sok"))
    release(*nightly(10))
    before = place.contents()
    planned = release(*nightly(11), options=["--keep", "2", "--dry-run"])
    assert planned.actions == ["added"] * 2 + ["removed"] * 6
    assert place.contents() == before

    assert release(*nightly(11), options=["--keep", "2"]).document["files"] == planned.document["files"]
    assert versions(place) == {"0.8", "0.9rc1", "0.9.post1", "1.0.dev10", "1.0.dev11"}
    assert versions(place, "sok") == {"1.0.dev1"}
    after = place.contents()
    assert len(listed(after)) == 9
    assert not [path for path in after if "dev8" in path or "dev9" in path or "cu130" in path]
    assert b"dev9" not in after["index.html"]


def test_a_removed_name_stays_reserved_and_its_file_does_not_come_back(place, release):
    release(*nightly(1))
    release(*nightly(2), options=["--keep", "1"])
    before = place.contents()
    assert release(*nightly(1)).actions == ["skipped", "skipped"]
    assert "other bytes" in release(*nightly(1, payload="other")).text
    assert place.contents() == before


def test_stamps_of_twelve_digits_are_older_than_shorter_ones(folder):
    folder("1.0.dev202612241747", "1.0.dev202612251747")
    assert folder("1.0.dev26122617", keep=2) == {"1.0.dev202612251747", "1.0.dev26122617"}
    assert folder("1.0.dev26122717", keep=2) == {"1.0.dev26122617", "1.0.dev26122717"}


def test_a_late_publish_of_an_older_nightly_removes_neither_itself_nor_a_newer_one(folder):
    folder("1.0.dev2", "1.0.dev5")
    assert folder("1.0.dev3", keep=1) == {"1.0.dev3", "1.0.dev5"}


@pytest.mark.parametrize("fate", ["yanked", "deleted"])
def test_a_nightly_that_cannot_be_installed_does_not_count(folder, fate):
    folder("1.0.dev1", "1.0.dev2", "1.0.dev3")
    bad = folder.place.artifacts()[-1].path
    if fate == "yanked":
        Site(folder.place.store).yank([bad], "bad")
    else:
        folder.place.delete(bad)
    assert folder("1.0.dev4", keep=2) == {"1.0.dev2", "1.0.dev3", "1.0.dev4"}


def test_only_our_own_pages_are_deleted(folder):
    folder("1.0.dev1")
    folder.place.put("simple/theirs/index.html", b"<a href='x/'>x</a>")
    folder.place.put("conda/osx-64/repodata.json", b"{}")
    folder("1.0.dev2", keep=1)
    assert {"simple/theirs/index.html", "conda/osx-64/repodata.json"} <= folder.place.store.paths()


def test_a_removal_that_stops_at_any_step_lists_no_missing_file_and_is_finished(tmp_path, one_upload_time):
    def stop():
        raise KeyboardInterrupt

    make_dist(tmp_path / "old", *nightly(1), *nightly(1, cuda="13.0"))
    make_dist(tmp_path / "new", *nightly(2))
    finished = []
    for step in itertools.count():
        place = Place(tmp_path / f"site{step}")
        publish(tmp_path / "old", Site(place.store), Reporter())
        try:
            publish(tmp_path / "new", Site(Meddled(place.store, step, stop)), Reporter(), keep=1)
            break
        except KeyboardInterrupt:
            listed(place.contents())
        publish(tmp_path / "new", Site(place.store), Reporter(), keep=1)
        finished.append(place.contents())
    assert len(finished) > 20
    assert finished == [place.contents()] * len(finished)
    assert len(json.loads(place.contents()["manifest.json"])["removed"]) == 4


@pytest.mark.slow
def test_a_rival_at_any_step_of_a_removal_keeps_its_files_and_pages(tmp_path, s3):
    make_dist(tmp_path / "old", Spec(version="1.0.dev1", cuda="13.0"))
    [ours] = make_dist(tmp_path / "ours", Spec(version="1.0.dev2")).artifacts
    [theirs] = make_dist(tmp_path / "theirs", Spec(version="1.0.dev3", cuda="13.0")).artifacts
    for step in itertools.count():
        place = Place(tmp_path, s3)
        publish(tmp_path / "old", Site(place.store), Reporter())
        store = Meddled(place.store, step, partial(publish, tmp_path / "theirs", Site(place.store), Reporter()))
        publish(tmp_path / "ours", Site(store), Reporter(), keep=1)
        if store.left >= 0:
            break
        assert listed(place.contents()) == {ours.path, theirs.path}
    assert step > 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--to", "site", "--keep", "0"], "would leave no nightly"),
        (["--to", "http://127.0.0.1:1/", "--keep", "1"], "no way to remove"),
        (["--to", "site", "--keep", "1", "--yank", "a", "--reason", "b"], "does not go with"),
    ],
)
def test_keep_is_refused_where_it_makes_no_sense(tmp_path, monkeypatch, kiln, options, words):
    monkeypatch.chdir(tmp_path)
    refused = kiln("publish", *options)
    assert refused.status == 2
    assert words in refused.document["error"]
