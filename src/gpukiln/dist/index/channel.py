"""A conda channel's repodata."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from gpukiln.dist.index import conda_order
from gpukiln.model.manifest import Artifact


def pages(packages: Sequence[Artifact], described: Mapping[str, bytes]) -> dict[str, bytes]:
    """One repodata.json a subdir. Clients know a channel by its noarch one, so that is there even when empty.

    A package's folder decides its subdir: under CEP 20 a `noarch: python` package may lie in linux-64.
    """
    if not packages:
        return {}
    subdirs: dict[str, list[Artifact]] = {"noarch": []}
    for package in packages:
        subdir = PurePosixPath(package.path).parent.name
        subdirs.setdefault(subdir, []).append(package)
    contents = {}
    for subdir, members in subdirs.items():
        contents[f"conda/{subdir}/repodata.json"] = _repodata(subdir, members, described)
    return contents


def pages_on_disk(dist: Path) -> list[Path]:
    """The files of the channel in `dist` that a client may take for its index, whoever wrote them."""
    return [path for path in dist.glob("conda/*/*repodata*") if path.is_file() and _is_index(path.name)]


def _is_index(name: str) -> bool:
    return name.startswith(("repodata", "current_repodata")) and not name.endswith((".conda", ".conda.metadata"))


def is_ours(page: Path) -> bool:
    return page.name == "repodata.json" and has_our_form(page.parent.name, page.read_bytes())


def has_our_form(subdir: str, content: bytes) -> bool:
    """Whether the repodata is, to the byte, what `pages` writes for the packages that it lists."""
    try:
        document = json.loads(content)
        base_url = document["info"].get("base_url")
        return content == _text(subdir, document["packages.conda"], document["removed"], base_url)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False


def _repodata(subdir: str, packages: Sequence[Artifact], described: Mapping[str, bytes]) -> bytes:
    """Packages that lie elsewhere must lie together, as repodata can name only one place for them (CEP 15)."""
    by_name = {package.file_name: package for package in packages}
    base_url = None
    build_numbers = conda_order.build_numbers(packages)
    records = {}
    removed = []
    for name, package in by_name.items():
        if package.yanked is not None or package.path not in described:
            removed.append(name)
            continue
        records[name] = {
            **json.loads(described[package.path]),
            "subdir": subdir,
            "sha256": package.sha256,
            "size": package.size,
        }
        if package.url:
            base_url = package.url.rpartition("/")[0] + "/"
        if package.path in build_numbers:
            records[name]["build_number"] = build_numbers[package.path]
    return _text(subdir, records, removed, base_url)


def _text(subdir: str, records: Mapping[str, object], removed: Sequence[str], base_url: str | None) -> bytes:
    document = {
        "info": {"subdir": subdir},
        "packages": {},
        "packages.conda": records,
        "removed": sorted(removed),
        "repodata_version": 1,
    }
    if base_url:
        document |= {"info": {"subdir": subdir, "base_url": base_url}, "repodata_version": 2}
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
