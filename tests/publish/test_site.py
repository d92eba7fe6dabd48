"""A folder and a bucket: growing, repeating, being killed and racing."""

import itertools
import json
import re
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.model import manifest
from gpukiln.publish import publish
from gpukiln.publish.site import Site
from support.artifacts import Spec, make_dist, save
from support.servers import Files, http_server
from support.sites import Meddled, Place, listed

BOTH = (Spec(), Spec(format="conda"))
NEXT = tuple(replace(spec, version="1.1") for spec in BOTH)
UPLOAD_TIME = re.compile(rb' data-upload-time="[^"]*"|,\n *"upload-time": "[^"]*"')


def test_it_has_the_layout_of_dist_less_the_logs(tmp_path, kiln, place):
    listing = make_dist(tmp_path, *BOTH)
    private = replace(listing.artifacts[0].tests[0], log="logs/test.log", junit="junit/test.xml")
    first = replace(listing.artifacts[0], suite="suites/demo.tar.gz", tests=(private,))
    save(tmp_path, replace(listing, artifacts=(first, listing.artifacts[1])))
    assert kiln("publish", "--from", tmp_path, "--to", place.name).actions == ["added", "added"]

    there, here = place.contents(), Place(tmp_path).contents()
    assert b"<h2>Install" in there.pop("index.html")
    assert not re.search(rb"logs/|junit/|suites/", there.pop("manifest.json"))
    undated = {path: UPLOAD_TIME.sub(b"", content) for path, content in there.items()}
    assert undated == {path: content for path, content in here.items() if path != "manifest.json"}


def test_a_dry_run_writes_nothing_and_a_repeat_changes_nothing(place, release):
    assert release(*BOTH, options=["--dry-run"]).actions == ["added", "added"]
    assert not place.folder.exists() and not place.contents()
    release(*BOTH)
    before = place.contents()
    assert release(*BOTH).actions == ["present", "present"]
    assert place.contents() == before


def test_a_release_adds_to_the_earlier_ones(place, release):
    release(*BOTH)
    release(*NEXT, Spec("sok", nccl="static"))
    assert len(listed(place.contents())) == len(place.artifacts()) == 5
    assert json.loads(place.contents()["simple/cu129-ncclstatic/demo/index.json"])["versions"] == [
        "1.0+cu129",
        "1.1+cu129",
    ]


@pytest.mark.parametrize("lost", ["nothing", "the file", "the listing"])
def test_a_name_never_gets_other_bytes(place, release, lost):
    release(Spec())
    if lost == "the file":
        place.delete(place.artifacts()[0].path)
    if lost == "the listing":
        place.put("manifest.json", manifest.Manifest().dumps().encode())
    before = place.contents()
    refused = release(Spec("another"), Spec(payload="changed"))
    assert (refused.status, place.contents()) == (1, before)
    assert "build_number" in refused.document["fix"]


def test_a_later_gpu_pass_clears_the_untested_mark_for_good(place, release):
    marks = []
    for tested in (False, True, False):
        release(Spec(tested=tested), options=["--allow-untested"])
        marks.append(place.artifacts()[0].untested)
    assert marks == [True, False, False]


def test_a_yank_keeps_the_file_and_outlasts_a_repeat(place, release, kiln):
    release(*BOTH)
    package, wheel = place.artifacts()
    link = f"https://example.org/{wheel.path.replace('+', '%2B')}#sha256={wheel.sha256}"
    yank = ["publish", "--to", place.name, "--yank", link, "--yank", package.path, "--reason", "it hangs"]
    before = place.contents()
    assert kiln(*yank, "--dry-run").actions == ["yanked", "yanked"]
    assert place.contents() == before

    kiln(*yank)
    release(*BOTH)
    after = place.contents()
    assert [artifact.yanked for artifact in place.artifacts()] == ["it hangs", "it hangs"]
    assert b'data-yanked="it hangs"' in after["simple/cu129/demo/index.html"]
    assert listed(after) == {wheel.path}
    assert after[package.path] == before[package.path]
    typo = kiln("publish", "--to", place.name, "--yank", wheel.path[:-1], "--reason", "x")
    assert wheel.path.rpartition("/")[2] in typo.document["fix"]


def test_a_deleted_file_leaves_the_indexes_until_it_is_back(place, release):
    release(*BOTH)
    for artifact in place.artifacts():
        place.delete(artifact.path)
    release(Spec("sok"))
    assert len(listed(place.contents())) == 1
    assert release(*BOTH).actions == ["added", "added"]
    assert len(listed(place.contents())) == 3
    assert not any(artifact.yanked for artifact in place.artifacts())


def test_lost_metadata_is_named_and_changes_no_page(place, release):
    release(Spec())
    place.delete(f"{place.artifacts()[0].path}.metadata")
    page = place.contents()["simple/cu129/demo/index.html"]
    assert ".whl.metadata is missing" in release(Spec("sok")).document["error"]
    assert place.contents()["simple/cu129/demo/index.html"] == page
    assert release(Spec()).actions == ["present"]
    assert len(listed(place.contents())) == 2


def test_a_published_folder_can_be_published_on_less_its_yanks(tmp_path, kiln):
    bad, good = make_dist(tmp_path / "dist", Spec(), Spec("sok")).artifacts
    kiln("publish", "--from", tmp_path / "dist", "--to", tmp_path / "staging")
    kiln("publish", "--to", tmp_path / "staging", "--yank", bad.path, "--reason", "bad")
    assert kiln("publish", "--from", tmp_path / "staging", "--to", tmp_path / "live").actions == ["added", "skipped"]
    assert listed(Place(tmp_path / "live").contents()) == {good.path}


def test_nightlies_stay_apart_from_releases(release):
    assert release(Spec("sok", version="1.0.dev1"), Spec()).status == 0
    assert release(Spec("sok", version="1.0.dev2")).status == 0
    assert "destination of their own" in release(Spec(version="1.1.dev1")).document["fix"]


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("index.html", b"a home page", "gpukiln did not write this page"),
        ("conda/linux-64/repodata.json", b"{}", "gpukiln did not write this page"),
        ("manifest.json", b'{"name": "a web app"}', "not a whole gpukiln manifest"),
        ("manifest.json", b'{"version": 99}', "newer gpukiln"),
    ],
)
def test_the_pages_of_others_are_left_alone(place, release, path, content, words):
    place.put(path, content)
    assert words in release(*BOTH).document["error"]
    assert place.contents() == {path: content}


def test_a_publish_that_stops_at_any_step_is_whole_and_can_be_finished(tmp_path, new_place, one_upload_time):
    def stop():
        raise KeyboardInterrupt

    make_dist(tmp_path, *BOTH)
    finished = []
    for step in itertools.count():
        place = new_place()
        try:
            publish(tmp_path, Site(Meddled(place.store, step, stop)), Reporter())
            break
        except KeyboardInterrupt:
            listed(place.contents())
        publish(tmp_path, Site(place.store), Reporter())
        finished.append(place.contents())
    assert len(finished) == len(place.contents()) == 12
    assert finished == [place.contents()] * len(finished)


KILLED_AT_A_RENAME = """
import os, signal, sys
from gpukiln import cli

def hook(event, args):
    if event == "os.rename" and str(args[1]).endswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
cli.main(sys.argv[2:])
"""


@pytest.mark.parametrize("writing", [".whl", "manifest.json", "repodata.json"])
def test_kill_9_leaves_no_lock_and_no_litter(tmp_path, kiln, writing):
    place, command = Place(tmp_path / "site"), ["publish", "--to", tmp_path / "site", "--from"]
    make_dist(tmp_path / "old", *BOTH)
    make_dist(tmp_path / "new", *NEXT)
    kiln(*command, tmp_path / "old")
    earlier = listed(place.contents())
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, writing, *command, tmp_path / "new"])
    assert killed.returncode == -signal.SIGKILL
    assert listed(place.contents()) >= earlier
    assert list(place.folder.rglob(".partial-*"))

    assert kiln(*command, tmp_path / "new").status == 0
    assert len(listed(place.contents())) == 4
    assert not list(place.folder.rglob(".partial-*"))


def test_a_rival_at_any_step_loses_nothing_in_a_bucket(tmp_path, s3, one_upload_time):
    make_dist(tmp_path / "ours", Spec())
    make_dist(tmp_path / "theirs", Spec(version="1.1"))
    results = []
    for step in itertools.count():
        place = Place(tmp_path, s3)
        rival = partial(publish, tmp_path / "theirs", Site(place.store), Reporter())
        store = Meddled(place.store, step, rival, watched=["manifest.json"])
        publish(tmp_path / "ours", Site(store), Reporter())
        if store.left >= 0:
            break
        results.append(place.contents())
    assert len(results) > 10
    assert len(listed(results[0])) == 2
    assert results == [results[0]] * len(results)


def test_of_two_rivals_for_one_name_the_second_is_refused(tmp_path, s3):
    make_dist(tmp_path / "ours", Spec(payload="ours"))
    [theirs] = make_dist(tmp_path / "theirs", Spec(payload="theirs")).artifacts
    place = Place(tmp_path, s3)
    store = Meddled(place.store, 0, lambda: publish(tmp_path / "theirs", Site(place.store), Reporter()))
    with pytest.raises(KilnError, match="another publish came first"):
        publish(tmp_path / "ours", Site(store), Reporter())
    assert listed(place.contents()) == {theirs.path}
    assert [artifact.sha256 for artifact in place.artifacts()] == [theirs.sha256]


def test_three_processes_at_once_all_arrive(tmp_path, place):
    versions = ["1", "2", "3"]
    for version in versions:
        make_dist(tmp_path / version, Spec("same"), *(replace(spec, version=version) for spec in BOTH))
    command = [sys.executable, "-m", "gpukiln", "publish", "--to", place.name, "--from"]
    children = [subprocess.Popen([*command, tmp_path / version]) for version in versions]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert len(listed(place.contents())) == len(place.artifacts()) == 7


class Unconditional(Files):
    """An empty S3 server from before conditional writes: it accepts every PUT."""

    def do_GET(self):
        listing = "list-type" in self.path
        self.answer(200 if listing else 404, b"<ListBucketResult/>" if listing else b"")

    def do_PUT(self):
        self.answer(200, b"")

    do_DELETE = do_PUT

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


def test_a_server_that_ignores_conditions_gets_no_files(tmp_path, kiln, monkeypatch):
    make_dist(tmp_path / "dist", Spec())
    with http_server(tmp_path, Unconditional) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        refused = kiln("publish", "--from", tmp_path / "dist", "--to", "s3://old")
    assert "ignores conditional writes" in refused.document["error"]
    assert not any(".whl" in path for path, _ in server.requests)
