"""What a matrix says is at hand: sources of static NCCL, and GPU runners."""

from collections.abc import Collection
from functools import partial

from gpukiln.matrix.document import Map, Node
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.matrix.known import Known
from gpukiln.matrix.parsers import matching, parse_sha256, parse_url, split_labels
from gpukiln.matrix.reader import MISSPELT, Fields, Reader
from gpukiln.matrix.targets import for_cuda, parse_sm, read_by_cuda
from gpukiln.matrix.versions import parse_platform
from gpukiln.model import NcclSource, Runner, facts

NCCL_SOURCE_KEYS: KeyTable = {
    "folder": Key("text", "An NCCL install on this machine."),
    "url": Key("text", "An archive of NCCL."),
    "apt": Key("text", "A Debian package, as name=version."),
    "suite": Key("text", "The Debian release, such as trixie."),
    "component": Key("text", "The part of that release, such as contrib.", default=NcclSource.component),
    "sha256": Key("sha256"),
    "platform": Key("platform", "The CPU that its archive is for.", default=NcclSource.platform),
}
RUNNER_KEYS: KeyTable = {
    "labels": Key("texts", "The runner's GitHub labels.", required=True),
    "sm": Key("text or number", "Its GPU's SM.", required=True),
    "driver": Key("text or number", 'Its driver, such as "580".', required=True),
    "group": Key("text", "Its runner group."),
    "platform": Key("platform", "Its CPU. It tests only the cells for that.", default=Runner.platform),
}

# The key that makes each kind of NCCL source, and the other keys that this kind needs.
NCCL_SOURCE_KINDS = {
    "folder": (),
    "url": ("sha256",),
    "apt": ("suite", "sha256"),
}

_NCCL_SOURCE = "a source of static NCCL"
_DEBIAN_NAME = r"[a-z0-9][a-z0-9.+-]+"
_DEBIAN_VERSION = r"[0-9][\w.+:~-]*"

_parse_apt = matching(f"{_DEBIAN_NAME}={_DEBIAN_VERSION}", "a Debian package with its version", "write name=version")
_parse_apt_word = matching(r"[a-z0-9][a-z0-9./-]*", "a Debian suite or component", "write it as trixie or contrib")
_parse_driver = matching(r"\d{3,4}(\.\d{1,4}){0,2}", "a driver version", 'write it as "580" or "580.65.06"')
_parse_label = matching(r"[^\x00-\x1f]{1,256}", "a runner's label or group", "write it on one line")


def read_static_nccl(
    reader: Reader,
    node: Node | None,
    cudas: Collection[str],
) -> tuple[tuple[str, tuple[NcclSource, ...]], ...]:
    """Read `static_nccl`, and pair each of `cudas` that has sources with them, for each platform."""
    sources_by_pattern = read_by_cuda(reader, node, "static_nccl", partial(_read_sources, reader))
    pairs = []
    for cuda in sorted(cudas, key=facts.version_key):
        listed = for_cuda(sources_by_pattern, cuda) or ()
        for platform in facts.PLATFORMS.values():
            if sources := tuple(source for source in listed if source.platform == platform.name):
                pairs.append((cuda + platform.suffix, sources))
    return tuple(pairs)


def read_runners(reader: Reader, node: Node | None) -> tuple[Runner, ...]:
    return tuple(_read_runner(reader, item) for item in reader.items(node))


def _read_sources(reader: Reader, node: Node) -> tuple[NcclSource, ...]:
    return tuple(_read_source(reader, item) for item in reader.items(node))


def _read_source(reader: Reader, node: Node) -> NcclSource:
    if not isinstance(node, Map):
        fix = "write  folder: PATH, or a url or apt with its sha256"
        reader.report(node, f"{_NCCL_SOURCE} must be a mapping", fix)
        return NcclSource()
    fields = reader.fields(node, _NCCL_SOURCE, NCCL_SOURCE_KEYS)
    _check_kind(reader, node, fields)
    for key in ("suite", "component"):
        if key in fields and "apt" not in fields:
            reader.report(fields[key], f"{key} belongs to an apt source", "remove it")
    return NcclSource(
        folder=fields.value("folder", reader.path),
        url=fields.value("url", parse_url),
        apt=fields.value("apt", _parse_apt),
        suite=fields.value("suite", _parse_apt_word),
        component=fields.value("component", _parse_apt_word) or NcclSource.component,
        sha256=fields.value("sha256", parse_sha256),
        platform=fields.value("platform", parse_platform) or NcclSource.platform,
    )


def _check_kind(reader: Reader, node: Map, fields: Fields) -> None:
    """Check that a source is of exactly one kind, and has all that this kind needs."""
    written_kinds = [kind for kind in NCCL_SOURCE_KINDS if kind in node.entries]
    if len(written_kinds) == 1:
        kind = written_kinds[0]
        reader.require(node, _NCCL_SOURCE, fields, [kind, *NCCL_SOURCE_KINDS[kind]])
        if kind not in fields:
            return  # its value is missing, which has just been reported
    kinds_with_values = fields.keys() & NCCL_SOURCE_KINDS.keys()
    if len(kinds_with_values) != 1:
        message = f"{_NCCL_SOURCE} needs exactly one of folder, url and apt"
        reader.report(node, message, "give each source its own list item")


def _read_runner(reader: Reader, node: Node) -> Runner:
    fields = reader.fields(node, "a runner", RUNNER_KEYS)
    labels = fields.get("labels")
    if labels and labels is not MISSPELT and not reader.items(labels):
        reader.report(labels, "labels is empty", "list the runner's labels, as in [self-hosted, h100]")
    return Runner(
        labels=split_labels(fields.value_list("labels", _parse_label)),
        sm=fields.value("sm", partial(_parse_sm_number, known=reader.known)) or 0,
        driver=fields.value("driver", _parse_driver) or "",
        group=fields.value("group", _parse_label),
        platform=fields.value("platform", parse_platform) or Runner.platform,
    )


def _parse_sm_number(text: str, known: Known) -> int:
    sm, _ = parse_sm(text, known)
    return sm.number
