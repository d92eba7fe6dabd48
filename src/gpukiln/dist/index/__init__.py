"""The pip indexes and the conda channel, made from a manifest and each artifact's own metadata."""

from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

from gpukiln.core import files
from gpukiln.dist.index import channel, metadata, ownership, simple
from gpukiln.model.manifest import Manifest

__all__ = ["describe", "pages", "write"]


def write(dist: Path, manifest: Manifest) -> None:
    """Bring dist/simple and dist/conda in line with `manifest`. The caller holds the lock.

    An artifact that is missing or failed its audit is not listed. Artifacts themselves are never touched,
    and nor is any page that gpukiln did not write: if one is in the way, that is a UsageError.
    """
    ownership.refuse_indexes_in_way(dist, manifest.artifacts)
    described = describe(dist, manifest)
    usable = tuple(artifact for artifact in manifest.artifacts if artifact.path in described)
    wanted = {path + metadata.SUFFIX: text for path, text in described.items()}
    wanted |= pages(Manifest(usable), described)
    for path, content in wanted.items():
        files.write(dist / path, content)
    _remove_stale_pages(dist, wanted)
    for artifact in manifest.artifacts:
        if artifact.path not in described:
            files.remove(dist / (artifact.path + metadata.SUFFIX))


def describe(dist: Path, manifest: Manifest) -> dict[str, bytes]:
    """The metadata of each artifact that is in `dist`, or has an address, and passed its audit, by its path."""
    described = {}
    for artifact in manifest.artifacts:
        file = dist / artifact.path
        beside = dist / (artifact.path + metadata.SUFFIX)
        if artifact.audit.ok and file.is_file():
            described[artifact.path] = metadata.read(file)
        elif artifact.url and artifact.is_usable and beside.is_file():
            described[artifact.path] = beside.read_bytes()
    return described


def pages(manifest: Manifest, described: Mapping[str, bytes]) -> dict[str, bytes]:
    """Every index file by its path, each after the pages that it links to.

    `described` has the metadata of each artifact that can be fetched. Any other keeps its page, but is not on it.
    """
    artifacts = sorted(manifest.artifacts, key=lambda artifact: artifact.path)
    wheels = [artifact for artifact in artifacts if artifact.format == "wheel"]
    packages = [artifact for artifact in artifacts if artifact.format == "conda"]
    return simple.pages(wheels, described) | channel.pages(packages, described)


def _remove_stale_pages(dist: Path, wanted: Container[str]) -> None:
    """Delete gpukiln's pages that are not `wanted`, and the folders of the pip indexes that this leaves empty."""
    for page in simple.pages_on_disk(dist):
        if page.relative_to(dist).as_posix() not in wanted and simple.is_ours(page):
            page.unlink()
            with suppress(OSError):  # it is not empty
                page.parent.rmdir()
    for page in channel.pages_on_disk(dist):
        if page.relative_to(dist).as_posix() not in wanted and channel.is_ours(page):
            page.unlink()
