"""Releases and a folder for Pages: what lies where, and what is refused."""

import json
import shutil
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpukiln.core import files
from gpukiln.model import manifest
from gpukiln.publish.github.api import Api
from support.artifacts import Spec, make_dist, save
from support.github import TOKEN
from support.sites import Place, offered

BOTH = (Spec(), Spec(format="conda"))
NEXT = tuple(replace(spec, version="1.1") for spec in BOTH)
WHEEL = "demo-1.0+cu129-py3-none-manylinux_2_28_x86_64.whl"
PACKAGE = "demo-1.0-cu129_py3_0.conda"
CHANNEL = "gpukiln-conda-linux-64"
MIB = 1024**2

both_kinds_of_release = pytest.mark.parametrize("immutable", [False, True], ids=["mutable", "immutable"])


def nightly(stamp):
    return [replace(spec, version=f"1.0.dev{stamp}") for spec in BOTH]


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def large_dist(dist, mebibytes, spec=BOTH[0]):
    listing = make_dist(dist, spec)
    [wheel] = listing.artifacts
    with zipfile.ZipFile(dist / wheel.path, "a") as archive, archive.open("demo/kernels.bin", "w") as member:
        for _ in range(mebibytes):
            member.write(bytes(MIB))
    grown = replace(wheel, sha256=files.sha256_file(dist / wheel.path), size=(dist / wheel.path).stat().st_size)
    save(dist, replace(listing, artifacts=(grown,)))
    return ["publish", "--from", dist, "--to", "github:acme/demo", "--allow-untested"]


def test_files_go_on_releases_and_the_rest_into_the_folder(hub, pages, to_github):
    outcome = to_github(*BOTH)
    assert (outcome.actions, outcome.document["destination"]) == (["added", "added"], "github:acme/demo")
    assert hub.contents() == {"gpukiln-demo-1.0": [WHEEL, f"{WHEEL}.metadata"], CHANNEL: [PACKAGE]}
    assert offered(pages) == {WHEEL, PACKAGE}
    assert not [*pages.rglob("*.whl"), *pages.rglob("*.conda")]
    assert (pages / ".nojekyll").exists()
    assert "conda 24.5" in outcome.text
    assert TOKEN not in outcome.text + repr(Place(pages).contents())


def test_its_releases_are_not_taken_for_the_projects_own(hub, to_github):
    to_github(*BOTH, Spec("sok", version="2.0.dev1"))
    assert hub.latest is None
    assert [hub.commits[commit]["parents"] for commit in hub.tags.values()] == [[], [], []]
    assert [release.tag_name for release in hub.releases.values() if release.prerelease] == ["gpukiln-sok-2.0.dev1"]


def test_a_dry_run_writes_nothing_and_a_repeat_changes_nothing(hub, pages, to_github):
    assert to_github(*BOTH, options=["--dry-run"]).actions == ["added", "added"]
    assert not hub.writes and not pages.exists()
    to_github(*BOTH)
    before = (Place(pages).contents(), hub.writes)
    assert to_github(*BOTH).actions == ["present", "present"]
    assert (Place(pages).contents(), hub.writes) == before


@both_kinds_of_release
def test_later_files_join_the_earlier_ones_whose_addresses_keep_working(hub, pages, to_github, immutable):
    hub.immutable_releases = immutable
    to_github(*BOTH)
    before = hub.contents()
    outcome = to_github(*NEXT, Spec(cuda="13.0"))
    assert len(offered(pages)) == 5
    assert all(set(names) <= set(hub.contents()[tag]) for tag, names in before.items())
    assert ("gpukiln-demo-1.0-part2" in hub.contents()) == (f"{CHANNEL}-part2" in hub.contents()) == immutable
    assert ("were copied" in outcome.text) == immutable


@pytest.mark.parametrize("spec", BOTH, ids=["wheel", "conda"])
@pytest.mark.parametrize("lost", ["nothing", "the file", "the listing", "the listing and the digests"])
def test_a_name_never_gets_other_bytes(hub, pages, to_github, spec, lost):
    hub.gives_digests = "digests" not in lost
    to_github(spec)
    if lost == "the file":
        hub.releases.clear()
    elif lost != "nothing":
        files.remove(pages)
    writes = hub.writes
    refused = to_github(Spec("another"), replace(spec, payload="changed"))
    assert (refused.status, hub.writes) == (1, writes)
    assert "other bytes" in refused.text
    assert to_github(spec).actions == ["added" if lost == "the file" else "present"]
    assert len(offered(pages)) == 1


@both_kinds_of_release
def test_a_deleted_release_leaves_the_indexes_until_its_files_are_back(hub, pages, to_github, immutable):
    hub.immutable_releases = immutable
    to_github(*BOTH)
    hub.releases.clear()
    to_github(Spec("sok"))
    assert len(offered(pages)) == 1
    assert to_github(*BOTH).actions == ["added", "added"]
    assert len(offered(pages)) == 3


def test_a_yank_changes_the_folder_alone(hub, pages, to_github, kiln):
    to_github(*BOTH)
    links = [artifact.url for artifact in manifest.read(pages).artifacts]
    writes = hub.writes
    yank = ["publish", "--yank", links[0], "--yank", links[1], "--reason", "it hangs"]
    assert "--to github:OWNER/REPO" in kiln(*yank, "--to", pages).document["fix"]
    assert kiln(*yank, "--to", "github:acme/demo", "--pages", pages).actions == ["yanked", "yanked"]
    assert (offered(pages), hub.writes) == ({WHEEL}, writes)
    assert 'data-yanked="it hangs"' in (pages / "simple/cu129/demo/index.html").read_text()


def test_a_published_folder_can_go_on_as_the_folder_for_pages(tmp_path, hub, pages, to_github, kiln):
    make_dist(tmp_path / "old", *BOTH)
    kiln("publish", "--from", tmp_path / "old", "--to", pages)
    assert to_github(*NEXT).actions == ["added", "added"]
    assert len(offered(pages)) == 4
    assert (pages / "conda/linux-64" / PACKAGE).exists() and (pages / "wheels/cu129" / WHEEL).exists()

    before = Place(pages).contents()
    assert "--pages" in kiln("publish", "--from", tmp_path / "old", "--to", pages).document["fix"]
    assert Place(pages).contents() == before


@both_kinds_of_release
def test_old_nightlies_lose_their_assets_one_publish_after_their_links(tmp_path, hub, pages, to_github, immutable):
    hub.immutable_releases = immutable
    to_github(*BOTH, pages=tmp_path / "releases")
    to_github(*nightly(1))
    live = shutil.copytree(pages, tmp_path / "live")
    assert to_github(*nightly(2), options=["--keep", "1"]).actions == ["added", "added", "removed", "removed"]
    assert all("dev2" in name for name in offered(pages))
    assert len(offered(live)) == 2

    to_github(*nightly(3), options=["--keep", "1"])
    assert "dev1" not in repr(hub.contents())
    assert set(hub.tags) == set(hub.contents())
    assert all("dev3" in name for name in offered(pages))
    assert offered(tmp_path / "releases") == {WHEEL, PACKAGE}


def test_an_immutable_release_stays_while_it_has_a_file_that_is_kept(hub, pages, to_github):
    hub.immutable_releases = True
    to_github(*nightly(1), Spec("sok", "conda", "1.0.dev1"))
    for stamp in (2, 3):
        assert to_github(*nightly(stamp), options=["--keep", "1"]).status == 0
    assert len(hub.contents()["gpukiln-conda-nightly-linux-64"]) == 2
    assert len(offered(pages)) == 3


def test_full_releases_are_followed_by_further_ones(hub, pages, to_github):
    to_github(*BOTH)
    for tag, count in (("gpukiln-demo-1.0", 995), (CHANNEL, 999)):
        for number in range(count):
            hub.add_asset(hub.release(tag), f"other{number}", state="uploaded")
    assert to_github(Spec(cuda="12.8"), Spec(cuda="13.0"), NEXT[1]).status == 0
    counts = {tag: len(names) for tag, names in hub.contents().items()}
    assert counts == {"gpukiln-demo-1.0": 999, "gpukiln-demo-1.0-part2": 2, CHANNEL: 1000, f"{CHANNEL}-part2": 2}
    assert len(offered(pages)) == 5
    assert to_github(Spec(cuda="12.8")).actions == ["present"]
    assert len(offered(pages)) == 5


def test_a_channel_that_no_release_can_hold_is_refused(hub, to_github):
    refused = to_github(*(Spec(format="conda", version=f"1.{minor}") for minor in range(1001)))
    assert "it would list 1001 packages" in refused.document["error"]
    assert not hub.writes


@pytest.mark.parametrize("most_listed", [10_000, 200], ids=["paged", "cut off"])
def test_releases_are_found_behind_many_others(hub, pages, to_github, most_listed):
    hub.most_listed = most_listed
    to_github(*BOTH)
    for number in range(250):
        hub.add_release(f"v{number}")
    assert to_github(Spec(cuda="13.0"), NEXT[1]).status == 0
    assert (len(hub.releases), len(offered(pages))) == (252, 4)


@both_kinds_of_release
def test_where_a_plus_is_renamed_the_wheel_goes_into_the_folder(hub, pages, to_github, immutable):
    hub.renames_plus, hub.immutable_releases = True, immutable
    outcome = to_github(Spec(), Spec("sok"), Spec("plain", naming="suffix"))
    assert "no installer takes a renamed file" in outcome.text
    assert list(hub.contents()) == ["gpukiln-plain-1.0"]
    assert hub.writes.count("upload") == 3
    assert len(offered(pages)) == 3
    assert to_github(Spec()).actions == ["present"]
    assert hub.writes.count("upload") == 3


@pytest.mark.parametrize("version", ["1!1.1", "1.1+g12"])
def test_a_renamed_conda_package_takes_its_channel_into_the_folder(hub, pages, to_github, version):
    hub.renames_plus = True
    to_github(BOTH[1])
    assert "no installer takes a renamed file" in to_github(replace(BOTH[1], version=version)).text
    assert len(offered(pages)) == len(list(pages.rglob("*.conda"))) == 2
    assert hub.contents() == {CHANNEL: [PACKAGE]}


def test_a_renamed_wheel_that_pages_cannot_take_is_refused(tmp_path, hub, pages, kiln):
    hub.renames_plus = True
    refused = kiln(*large_dist(tmp_path / "dist", 100), "--pages", pages)
    assert "takes files of up to 100 MiB" in refused.document["error"]
    assert "naming: suffix" in refused.document["fix"]
    assert not hub.contents() and not Place(pages).contents()


def test_a_large_file_is_streamed(tmp_path, hub, pages, kiln):
    hub.gives_digests = False
    command = large_dist(tmp_path / "dist", 101)
    tracemalloc.start()
    try:
        assert kiln(*command, "--pages", pages).actions == ["added"]
        assert kiln(*command, "--pages", pages).actions == ["present"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40 * MIB
    assert ("GET", "content") in hub.requests


@pytest.mark.parametrize("options", [[], ["--max-size", "3GiB"]])
def test_a_file_of_2_gib_is_refused(tmp_path, hub, pages, kiln, options):
    listing = make_dist(tmp_path, Spec())
    save(tmp_path, replace(listing, artifacts=(replace(listing.artifacts[0], size=2 * 1024**3),)))
    refused = kiln("publish", "--from", tmp_path, "--to", "github:acme/demo", "--pages", pages, *options)
    assert "too-large" in refused.document["error"]
    assert not hub.writes


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ({"nightly/video.mp4": 100 * MIB + 1}, "video.mp4: it has 105 MB"),
        ({f"docs/{number}": 10**8 - 500 for number in range(10)}, "takes 1 GB in all"),
        ({".git/objects/pack": 2 * 10**9, "docs/video.mp4": 100 * MIB}, None),
    ],
)
def test_the_limits_of_pages_are_checked_first_for_the_whole_branch(hub, pages, to_github, others, words):
    for path, size in (others | {".nojekyll": 0}).items():
        sparse(pages / path, size)
    outcome = to_github(*BOTH, pages=pages / "nightly")
    if words is None:
        assert outcome.status == 0
        return
    assert words in outcome.document["error"]
    assert not hub.writes and not Place(pages / "nightly").contents()


def test_what_installers_will_miss_is_said(tmp_path, hub, to_github):
    assert "warning" not in to_github(*BOTH).text
    assert "warning" not in to_github(*nightly(1), pages=tmp_path / "nightly").text
    assert "check out the Pages branch" in to_github(*NEXT, pages=tmp_path / "new", options=["--dry-run"]).text
    hub.private = True
    assert "acme/demo is private" in to_github(*NEXT).text


@pytest.mark.parametrize(
    "place",
    [
        "github:Acme/Demo.git",
        " GitHub: acme/demo/",
        "github://acme/demo",
        "github:https://host/acme/demo",
        "github:a/b",
    ],
)
def test_the_repository_may_be_typed_in_many_ways(tmp_path, monkeypatch, hub, kiln, place):
    hub.former_name = "a/b"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_SERVER_URL")
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("GH_TOKEN", f"{TOKEN}\n")
    make_dist(Path("dist"), Spec())
    assert kiln("publish", "--to", place).actions == ["added"]
    assert offered(tmp_path / "gh-pages") == {WHEEL}


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        (["--to", "github:acme"], {}, "github:OWNER/REPO"),
        (["--to", "github:acme/.."], {}, "github:OWNER/REPO"),
        (["--to", "github:acme/other"], {}, "knows no repository acme/other"),
        (["--to", "site", "--pages", "pages"], {}, "--pages is for a github: destination"),
        (["--to", "github:acme/demo", "--pages", "dist"], {}, "cannot be published to itself"),
        (["--to", "github:acme/demo", "--pages", "dist/manifest.json"], {}, "give --pages a folder"),
        (["--to", "github:acme/demo"], {"GITHUB_TOKEN": " "}, "needs a token"),
        (["--to", "github:acme/demo"], {"GITHUB_TOKEN": "s3cret"}, "Bad credentials"),
        (["--to", "github:acme/demo"], {"GITHUB_TOKEN": "s3cret\nline"}, "copy the token again"),
        (["--to", "github:acme/demo"], {"GITHUB_API_URL": "127.0.0.1"}, "GITHUB_API_URL is not the address"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(tmp_path, monkeypatch, hub, kiln, options, variables, words):
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    make_dist(Path("dist"), Spec())
    refused = kiln("publish", *options)
    assert refused.status and words in refused.text and "s3cret" not in refused.text
    assert not hub.writes and [path.name for path in tmp_path.iterdir()] == ["dist"]


def test_a_token_that_may_only_read_gets_the_remedy(hub, pages, to_github):
    hub.may_write = False
    assert "contents: write" in to_github(Spec()).document["fix"]
    assert not Place(pages).contents()


@pytest.mark.parametrize(
    ("server", "api"),
    [("https://git.invalid/", "https://git.invalid/api/v3"), ("https://acme.ghe.com", "https://api.acme.ghe.com")],
)
def test_another_servers_token_goes_to_that_servers_api(server, api):
    """Only the address is made: nothing is contacted."""
    assert Api({"GITHUB_SERVER_URL": server, "GITHUB_TOKEN": TOKEN}).url == api


def test_a_manifest_with_a_script_for_an_address_is_refused(pages, to_github, kiln):
    to_github(Spec())
    document = json.loads((pages / "manifest.json").read_text())
    document["artifacts"][0]["url"] = "javascript:alert(1)//a/b"
    (pages / "manifest.json").write_text(json.dumps(document))
    assert "not a file's address" in kiln("report", "--from", pages).document["error"]
