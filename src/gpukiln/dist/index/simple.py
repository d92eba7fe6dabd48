"""One pip index a variant, as HTML (PEP 503, 592 and 658) and as JSON (PEP 691 and 700)."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from gpukiln.model import wheel_variant
from gpukiln.model.manifest import Artifact

_API_VERSION = "1.1"
_VARIANTS = "-variants.json"
_OUR_WHEELS = r'(?:\.\./\.\./\.\./wheels/|[^"]+/releases/download/gpukiln-)'  # how a link to one starts
# What `_page` writes, with links to projects or to wheels.
_OUR_HTML = re.compile(
    rb"""<!DOCTYPE html>
<html lang="en">
<head><meta charset="utf-8">
<meta name="pypi:repository-version" content="[\d.]+">
<title>.*</title></head>
<body><h1>.*</h1>
(?:<a href="(?:[^"/]+/"|[^"/]+-variants\.json\#|%b[^"]+" data-core-metadata=).*</a><br>
)*</body></html>
"""
    % _OUR_WHEELS.encode()
)


def pages(wheels: Sequence[Artifact], described: Mapping[str, bytes]) -> dict[str, bytes]:
    """Every page by its path. A variant's list of projects comes after the projects' own pages."""
    entries = {}
    for wheel in wheels:
        if wheel.path in described:
            entries[wheel.path] = _entry(wheel, described[wheel.path])
    contents: dict[str, bytes] = {}
    for variant, projects in indexes(wheels).items():
        for name, members in projects.items():
            contents |= _project_page(variant, name, members, entries)
        contents |= _variant_page(variant, list(projects))
    return contents


def pages_on_disk(dist: Path, variant: str = "*") -> list[Path]:
    """The files in `dist` that have the name and place of a page, whoever wrote them. Projects come first."""
    found: list[Path] = []
    for pattern in ("*/index.html", "*/index.json", f"*/*{_VARIANTS}", "index.html", "index.json"):
        found += dist.glob(f"simple/{variant}/{pattern}")
    return [path for path in found if path.is_file()]


def is_ours(page: Path) -> bool:
    return has_our_form(page.name, page.read_bytes())


def has_our_form(name: str, content: bytes) -> bool:
    """Whether the page has the very form that `pages` gives it."""
    if not name.endswith(".json"):
        return bool(_OUR_HTML.fullmatch(content))
    try:
        document = json.loads(content)
        if name.endswith(_VARIANTS):
            return wheel_variant.is_document(document)
        if list(document) not in (["meta", "projects"], ["meta", "name", "versions", "files"]):
            return False
        has_our_links = all(map(_is_our_entry, document.get("files", ())))
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
    return has_our_links and content == _json_text(document)


def _is_our_entry(entry: Mapping[str, str]) -> bool:
    return bool(re.match(_OUR_WHEELS, entry["url"])) or entry["url"].endswith(_VARIANTS)


def indexes(wheels: Sequence[Artifact]) -> dict[str, dict[str, list[Artifact]]]:
    """The wheels of each project in each variant's index."""
    labelled_or_plain = [wheel for wheel in wheels if wheel.index == wheel_variant.INDEX]
    others = [wheel for wheel in wheels if wheel.index != wheel_variant.INDEX]
    samples = {wheel.variant: wheel for wheel in others}
    found = {variant: _projects(samples[variant], others) for variant in sorted(samples)}
    for wheel in sorted(labelled_or_plain, key=lambda wheel: wheel.name):
        found.setdefault(wheel_variant.INDEX, {}).setdefault(canonicalize_name(wheel.name), []).append(wheel)
    return found


def _projects(sample: Artifact, wheels: Sequence[Artifact]) -> dict[str, list[Artifact]]:
    """The wheels in the index of `sample`'s variant, by project.

    pip takes the highest local version, so of each project only the variant nearest to `sample`'s is listed.
    """
    fitting = defaultdict(list)
    for wheel in wheels:
        if _fits_variant(wheel, sample):
            fitting[canonicalize_name(wheel.name)].append(wheel)
    projects: dict[str, list[Artifact]] = {}
    for name, candidates in sorted(fitting.items()):
        nearest = max(candidates, key=_specificity)
        projects[name] = [wheel for wheel in candidates if wheel.variant == nearest.variant]
    return projects


def _fits_variant(wheel: Artifact, sample: Artifact) -> bool:
    if wheel.cuda != sample.cuda:
        return False
    if wheel.torch not in (sample.torch, None):
        return False
    linkage = "static" if sample.nccl == "static" else "shared"
    return wheel.nccl in (linkage, "none")


def _specificity(wheel: Artifact) -> tuple[bool, bool]:
    return wheel.torch is not None, wheel.nccl == "static"


def _project_page(
    variant: str, name: str, wheels: Sequence[Artifact], entries: Mapping[str, Mapping[str, Any]]
) -> dict[str, bytes]:
    available = [wheel for wheel in wheels if wheel.path in entries]
    listed = [entries[wheel.path] for wheel in available]
    folder = f"simple/{variant}/{name}"
    lists = {}
    for file_name, labelled in _labelled_by_list(available).items():
        content = wheel_variant.document({each.wheel_variant for each in labelled if each.wheel_variant})
        lists[f"{folder}/{file_name}"] = content
        listed.append(_entry_of_list(file_name, content, labelled))
    document = {
        "name": name,
        "versions": sorted({wheel.version for wheel in available}),
        "files": listed,
    }
    return lists | _page(folder, f"Links for {name}", map(_link, listed), document)


def _labelled_by_list(wheels: Iterable[Artifact]) -> dict[str, list[Artifact]]:
    """The wheel variants, by the name of the file that describes those of one version."""
    lists = defaultdict(list)
    for wheel in wheels:
        if wheel.wheel_variant:
            name, version, *_ = wheel.file_name.split("-")
            lists[f"{name}-{version}{_VARIANTS}"].append(wheel)
    return lists


def _entry_of_list(file_name: str, content: bytes, labelled: Sequence[Artifact]) -> dict[str, Any]:
    entry = {
        "filename": file_name,
        "url": quote(file_name),
        "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
        "size": len(content),
        "yanked": False,
    }
    return entry | _upload_time(min(wheel.uploaded or 0 for wheel in labelled))


def _upload_time(seconds: float | None) -> dict[str, str]:
    if not seconds:
        return {}
    return {"upload-time": datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}


def _variant_page(variant: str, projects: Sequence[str]) -> dict[str, bytes]:
    links = [f'<a href="{quote(name)}/">{escape(name)}</a>' for name in projects]
    document = {"projects": [{"name": name} for name in projects]}
    return _page(f"simple/{variant}", variant, links, document)


def _entry(wheel: Artifact, metadata: bytes) -> dict[str, Any]:
    """A wheel as a JSON page lists it."""
    entry = {
        "filename": wheel.file_name,
        "url": wheel.url or f"../../../{quote(wheel.path)}",  # a bare + would reach S3 as a space
        "hashes": {"sha256": wheel.sha256},
        "size": wheel.size,
        "core-metadata": {"sha256": hashlib.sha256(metadata).hexdigest()},
        "yanked": wheel.yanked is not None,
    }
    if wheel.yanked:  # a reason takes the place of `true`
        entry["yanked"] = wheel.yanked
    headers = BytesHeaderParser().parsebytes(metadata)
    if requires := headers["Requires-Python"]:
        entry["requires-python"] = " ".join(str(requires).split())
    return entry | _upload_time(wheel.uploaded)


def _link(entry: Mapping[str, Any]) -> str:
    """A JSON page's entry as an HTML page lists it."""
    attributes = {"href": f"{entry['url']}#sha256={entry['hashes']['sha256']}"}
    if "core-metadata" in entry:
        metadata = f"sha256={entry['core-metadata']['sha256']}"
        attributes["data-core-metadata"] = metadata
        attributes["data-dist-info-metadata"] = metadata  # the name that pip knew before PEP 714
    if "upload-time" in entry:
        attributes["data-upload-time"] = entry["upload-time"]
    if "requires-python" in entry:
        attributes["data-requires-python"] = entry["requires-python"]
    if entry["yanked"] is True:
        attributes["data-yanked"] = ""
    elif entry["yanked"]:
        attributes["data-yanked"] = entry["yanked"]
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(entry['filename'])}</a>"


def _page(folder: str, title: str, links: Iterable[str], document: Mapping[str, Any]) -> dict[str, bytes]:
    """One page in both forms, by path."""
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        '<head><meta charset="utf-8">',
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">',
        f"<title>{escape(title)}</title></head>",
        f"<body><h1>{escape(title)}</h1>",
        *(f"{link}<br>" for link in links),
        "</body></html>\n",
    ]
    return {
        f"{folder}/index.html": "\n".join(lines).encode("ascii", "xmlcharrefreplace"),
        f"{folder}/index.json": _json_text({"meta": {"api-version": _API_VERSION}, **document}),
    }


def _json_text(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"
