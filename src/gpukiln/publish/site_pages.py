"""The pages of a site: making them from its manifest, and telling which of those on it are left over."""

from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from gpukiln.dist import index, report
from gpukiln.dist.index import channel, simple
from gpukiln.model.manifest import Manifest
from gpukiln.publish.values import Objection

_REPORT = "index.html"
_NAMES = ("index.html", "index.json", "repodata.json")


def make(published: Manifest, described: Mapping[str, bytes], environ: Mapping[str, str] | None) -> dict[str, bytes]:
    """Every page by its path, each after the pages that it links to."""
    pages = index.pages(published, described)
    pages[_REPORT] = report.page(published, described, environ=environ)
    return pages


def with_folder_keys(pages: Mapping[str, bytes]) -> dict[str, bytes]:
    """Each page of a pip index also under its folder's own key. Installers ask for that, and S3 adds no index.html."""
    keyed = {}
    for path, content in pages.items():
        keyed[path] = content
        if path.startswith("simple/") and path.endswith("/index.html"):
            keyed[path.removesuffix("index.html")] = content
    return keyed


def unwanted(paths: Iterable[str], wanted: Container[str]) -> list[str]:
    """The files in the indexes that are not `wanted`, each before those that it links to."""
    in_indexes = [path for path in paths if path.startswith("simple/") or path.endswith("/repodata.json")]
    return sorted((path for path in in_indexes if path not in wanted), key=_link_order)


def is_ours(path: str, content: bytes) -> bool:
    if path.startswith("simple/"):
        return simple.has_our_form(path, content)
    return channel.has_our_form(PurePosixPath(path).parent.name, content)


def foreign(paths: Iterable[str]) -> Iterator[Objection]:
    """An objection for each page of a destination that has no manifest, and so was written by something else."""
    fix = "publish to an empty folder or prefix, such as one below this"
    for path in sorted(paths):
        if PurePosixPath(path).name in _NAMES:
            yield Objection(path, "gpukiln did not write this page, and could replace it", fix)


def _link_order(path: str) -> tuple[int, bool, str]:
    return path.count("/"), path.endswith("-variants.json"), path
