"""One version is published from one state of the sources."""

from dataclasses import replace

import pytest

from gpukiln import publish
from gpukiln.core.errors import KilnError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import manifest
from gpukiln.publish.values import Release
from support.artifacts import Spec, make_dist, save

FIRST = Spec()
OTHER_CUDA = Spec(cuda="13.0")


def dist_of(folder, states):
    """A dist with an artifact for each spec in `states`, built from the sources that it maps to."""
    listing = make_dist(folder, *states)
    pairs = zip(listing.artifacts, states.values(), strict=True)
    save(folder, replace(listing, artifacts=tuple(replace(artifact, sources=state) for artifact, state in pairs)))
    return folder


@pytest.fixture
def send(kiln, tmp_path, tmp_path_factory):
    def run(states):
        return kiln("publish", "--from", dist_of(tmp_path_factory.mktemp("dist"), states), "--to", tmp_path / "site")

    return run


@pytest.mark.parametrize(
    "second", [OTHER_CUDA, Spec(format="conda"), Spec(nccl="static"), Spec(cuda="13.0", build_number=1)]
)
def test_a_dist_that_mixes_two_states_is_refused(send, tmp_path, second):
    refused = send({FIRST: "bug", second: "mended"})
    assert (refused.status, (tmp_path / "site").exists()) == (1, False)
    assert "demo 1.0: its cells were built from different sources" in refused.text
    assert "gpukiln build" in refused.document["fix"]


def test_an_index_is_spared_a_mixed_dist_too(kiln, tmp_path, empty_pypi):
    dist_of(tmp_path, {Spec(naming="suffix"): "bug", Spec(naming="suffix", cuda="13.0"): "mended"})
    assert "different sources" in kiln("publish", "--from", tmp_path, "--to", "pypi", "--dry-run").text


def test_other_packages_and_other_versions_have_their_own_sources(send):
    assert send({FIRST: "a", Spec("other"): "b", Spec(version="1.1", cuda="13.0"): "c"}).actions == ["added"] * 3


def test_a_published_version_is_extended_only_from_its_sources_or_with_a_higher_build_number(send):
    assert send({FIRST: "bug"}).actions == ["added"]
    for mixed in ({OTHER_CUDA: "mended"}, {FIRST: "bug", OTHER_CUDA: "mended"}):
        refused = send(mixed)
        assert (refused.status, refused.text.count("has this version from other sources")) == (1, 1)
        assert "build_number" in refused.document["fix"]
    assert send({OTHER_CUDA: "bug"}).actions == ["added"]
    assert send({FIRST: "bug", Spec(cuda="13.0", build_number=1): "mended"}).actions == ["present", "added"]
    assert send({Spec(nccl="static"): "bug"}).status == 1


def test_an_edit_that_leaves_the_published_bytes_as_they_are_is_no_other_state(send):
    assert send({FIRST: "before"}).actions == ["added"]
    assert send({FIRST: "after", OTHER_CUDA: "after"}).actions == ["present", "added"]
    assert send({Spec(nccl="static"): "after"}).actions == ["added"]


def test_records_that_name_no_state_are_published_and_extended(send):
    assert send({FIRST: "", OTHER_CUDA: ""}).actions == ["added", "added"]
    assert send({Spec(nccl="static"): "known", Spec(format="conda"): ""}).actions == ["added", "added"]


def test_a_rival_that_publishes_other_sources_after_the_checks_wins(send, tmp_path):
    late = dist_of(tmp_path / "late", {OTHER_CUDA: "mended"})
    release = Release(late, manifest.read(late).artifacts, ())
    site = publish.destination(str(tmp_path / "site"), Settings(tmp_path, tmp_path))
    assert site.survey(release) == (set(), [])
    assert send({FIRST: "bug"}).actions == ["added"]
    with pytest.raises(KilnError, match="another publish came first"):
        site.receive(release, set(), Reporter())
    assert [artifact.sources for artifact in manifest.read(tmp_path / "site").artifacts] == ["bug"]
