"""A publish to GitHub that is stopped, held up, or met by a rival."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import manifest
from gpukiln.publish import destination, publish
from support.artifacts import Spec, make_dist
from support.github import HangUp, Refusal, rate_limit
from support.sites import Place, offered

BOTH = (Spec(), Spec(format="conda"))

pytestmark = pytest.mark.usefixtures("waits")
both_kinds_of_release = pytest.mark.parametrize("immutable", [False, True], ids=["mutable", "immutable"])


def send(dist, pages):
    return publish(dist, destination("github:acme/demo", Settings.from_environ(os.environ), pages=pages), Reporter())


def start_over(hub, immutable):
    hub.releases, hub.tags, hub.used_tags, hub.immutable_releases = {}, {}, set(), immutable
    hub.before = hub.after = lambda method, action: None


class AtWrite:
    """A hook for the server that acts once, at the `count`th write, or at that of the `only` action."""

    def __init__(self, count, act, only=None):
        self.left, self.act, self.only = count, act, only

    def __call__(self, method, action):
        if action == self.only or (method != "GET" and not self.only):
            self.left -= 1
            if self.left == -1:
                self.act()

    @property
    def has_acted(self):
        return self.left < 0


def raising(error):
    def act(*_):
        raise error

    return act


@both_kinds_of_release
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_publish_that_stops_at_any_write_lists_nothing_and_can_be_finished(tmp_path, hub, immutable, moment):
    make_dist(tmp_path / "dist", *BOTH)
    finished = []
    for step in itertools.count():
        start_over(hub, immutable)
        pages = tmp_path / f"pages{step}"
        setattr(hub, moment, AtWrite(step, raising(Refusal(401, "Bad credentials"))))
        try:
            send(tmp_path / "dist", pages)
            break
        except KilnError:
            assert not Place(pages).contents()
        send(tmp_path / "dist", pages)
        assert len(offered(pages)) == 2
        finished.append(hub.contents())
    assert len(finished) >= 9
    assert finished == [hub.contents()] * len(finished)


@pytest.mark.parametrize(
    ("moment", "error"), [("before", Refusal(502, "Bad Gateway")), ("after", HangUp())], ids=["502", "lost answer"]
)
def test_a_failure_at_any_write_is_overcome(tmp_path, hub, moment, error):
    make_dist(tmp_path / "dist", *BOTH)
    finished = []
    for step in itertools.count():
        start_over(hub, immutable=True)
        hook = AtWrite(step, raising(error))
        setattr(hub, moment, hook)
        send(tmp_path / "dist", tmp_path / f"pages{step}")
        assert len(offered(tmp_path / f"pages{step}")) == 2
        if not hook.has_acted:
            break
        finished.append(hub.contents())
    assert len(finished) >= 9
    assert finished == [hub.contents()] * len(finished)


def test_uploads_that_always_break_off_end_with_githubs_words(hub, pages, to_github, waits):
    def break_off(method, action):
        if action == "receive":
            raise Refusal(502, "Bad Gateway")

    hub.before = break_off
    assert "502: Bad Gateway" in to_github(Spec()).document["error"]
    assert len(waits) == 6 and waits[-1] > 8 * waits[0]
    assert [asset.state for release in hub.releases.values() for asset in release.assets.values()] == ["starter"]

    hub.before = hub.after
    assert to_github(Spec()).actions == ["added"]
    assert len(offered(pages)) == 1


def test_an_upload_that_arrives_damaged_is_made_again(hub, pages, to_github, monkeypatch):
    digests = iter([{"digest": "sha256:" + "0" * 64}])
    monkeypatch.setattr(hub, "asset_row", lambda asset, row=hub.asset_row: row(asset) | next(digests, {}))
    assert to_github(BOTH[1]).actions == ["added"]
    assert [action for action in hub.writes if "asset" in action or action == "upload"] == [
        "upload",
        "delete_asset",
        "upload",
    ]
    assert len(offered(pages)) == 1


def test_a_renamed_asset_that_a_stopped_publish_left_is_cleared(hub, pages, to_github):
    hub.renames_plus = True
    hub.after = AtWrite(0, raising(Refusal(401, "Bad credentials")), only="upload")
    assert to_github(Spec()).status == 1
    assert to_github(Spec()).actions == ["added"]
    assert (hub.contents(), len(offered(pages))) == ({}, 1)


@pytest.mark.parametrize("action", ["list_releases", "upload"])
@pytest.mark.parametrize(
    ("kind", "seconds"), [("primary", 300), ("secondary", 90), ("secondary", 30), ("secondary", None)]
)
def test_a_rate_limit_is_waited_out(hub, pages, to_github, waits, action, kind, seconds):
    hub.before = AtWrite(0, raising(rate_limit(kind, seconds)), only=action)
    assert to_github(Spec()).actions == ["added"]
    assert waits == [pytest.approx(seconds or 60, rel=0.2)]
    assert len(offered(pages)) == 1


def test_a_long_rate_limit_is_named_at_once(hub, to_github, waits):
    hub.before = raising(rate_limit("primary", 3000))
    assert "rate limit is used up" in to_github(Spec()).document["error"]
    assert (waits, len(hub.requests)) == ([], 1)


@both_kinds_of_release
def test_a_rival_with_other_files_at_any_write_loses_nothing(tmp_path, hub, immutable):
    make_dist(tmp_path / "ours", *BOTH)
    make_dist(tmp_path / "theirs", *(replace(spec, cuda="13.0") for spec in BOTH))
    for step in itertools.count():
        start_over(hub, immutable)
        ours, theirs = tmp_path / f"ours{step}", tmp_path / f"theirs{step}"
        hub.before = hook = AtWrite(step, lambda theirs=theirs: send(tmp_path / "theirs", theirs))
        send(tmp_path / "ours", ours)
        if not hook.has_acted:
            break
        assert len(offered(ours) | offered(theirs)) == 4
        assert not [tag for tag in hub.contents() if "draft" in tag]
    assert step >= 12


@both_kinds_of_release
@pytest.mark.parametrize("spec", BOTH, ids=["wheel", "conda"])
def test_of_two_rivals_for_one_name_one_is_listed_and_one_refused(tmp_path, hub, immutable, spec):
    make_dist(tmp_path / "ours", replace(spec, payload="ours", requires=("a",)))
    make_dist(tmp_path / "theirs", replace(spec, payload="theirs", requires=("b",)))
    winners = []

    def attempt(who, step):
        try:
            send(tmp_path / who, tmp_path / f"{who}{step}")
        except KilnError as error:
            assert "other bytes" in error.message

    for step in itertools.count():
        start_over(hub, immutable)
        hub.before = hook = AtWrite(step, lambda step=step: attempt("theirs", step))
        attempt("ours", step)
        if not hook.has_acted:
            break
        [winner] = [who for who in ("ours", "theirs") if offered(tmp_path / f"{who}{step}")]
        winners.append(winner)
    assert set(winners) == {"ours", "theirs"}


def test_three_processes_with_one_folder_all_arrive(tmp_path, hub, pages):
    hub.immutable_releases = True
    versions = ["1", "2", "3"]
    for version in versions:
        make_dist(tmp_path / version, Spec("same"), *(replace(spec, version=version) for spec in BOTH))
    command = [sys.executable, "-m", "gpukiln", "publish", "--to", "github:acme/demo", "--pages", pages, "--from"]
    children = [subprocess.Popen([*command, tmp_path / version]) for version in versions]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert len(offered(pages)) == len(manifest.read(pages).artifacts) == 7
