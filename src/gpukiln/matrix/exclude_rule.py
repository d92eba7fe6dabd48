"""One entry of the `exclude` list: how it is written, which cells it matches, and what it leaves of them."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from gpukiln.matrix import versions
from gpukiln.matrix.document import Map, Node
from gpukiln.matrix.hints import quoted, suggestion
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.matrix.reader import Fields, Invalid, Reader
from gpukiln.matrix.targets import parse_sm
from gpukiln.model import Cell
from gpukiln.model.sm import Sm, Targets

EXCLUDE_KEYS: KeyTable = {
    "package": Key("texts"),
    "cuda": Key("cuda releases"),
    "python": Key("python versions"),
    "nccl": Key("linkages or none"),
    "torch": Key("torch releases"),
    "platform": Key("platforms"),
    "formats": Key("formats"),
    "format": Key("formats"),
    "sm": Key("sms"),
    "reason": Key("text", "Shown by gpukiln plan."),
}


@dataclass(frozen=True, eq=False)
class ExcludeRule:
    """The values that an exclude names, for each axis. An empty set matches everything."""

    node: Map
    summary: str  # of the values, for messages
    reason: str
    packages: frozenset[str]
    cudas: frozenset[str]
    pythons: frozenset[str]
    linkages: frozenset[str]
    torches: frozenset[str]
    platforms: frozenset[str]
    formats: frozenset[str]
    sms: frozenset[Sm]

    def matches(self, cell: Cell) -> bool:
        """Whether the cell matches on every axis. The caller has already chosen the rule by its packages."""
        if self.cudas and cell.cuda not in self.cudas:
            return False
        if self.linkages and cell.nccl not in self.linkages:
            return False
        if self.torches and cell.torch not in self.torches:
            return False
        if self.platforms and cell.platform not in self.platforms:
            return False
        if self.pythons and not self._matches_pythons(cell.pythons):
            return False
        if self.formats and self.formats.isdisjoint(cell.formats):
            return False
        return not self.sms or not self.sms.isdisjoint(cell.targets.sass)

    def _matches_pythons(self, pythons: Collection[str]) -> bool:
        if self.formats or self.sms:
            # One build has the same formats and SMs for all of its Pythons, so a rule on those must name them all.
            return self.pythons.issuperset(pythons)
        return not self.pythons.isdisjoint(pythons)

    def remainder(self, cell: Cell) -> Cell | None:
        """What is left of a matching cell without the rule's formats, SMs or Pythons. None if nothing is."""
        if self.formats:
            formats = tuple(name for name in cell.formats if name not in self.formats)
            if formats:
                return dataclasses.replace(cell, formats=formats)
        elif self.sms:
            sass = set(cell.targets.sass) - self.sms
            ptx = set(cell.targets.ptx) - self.sms
            if sass:
                return dataclasses.replace(cell, targets=Targets.of(sass, ptx))
        elif self.pythons:
            pythons = tuple(python for python in cell.pythons if python not in self.pythons)
            if pythons:
                return dataclasses.replace(cell, pythons=pythons)
        return None

    def removed_part(self, cell: Cell) -> str:
        """Name what the rule takes from a cell that it does not remove whole."""
        if self.formats:
            return ", ".join(sorted(self.formats))
        if self.sms:
            return "SM " + ", ".join(_sm_names(self.sms))
        return "Python " + ", ".join(python for python in cell.pythons if python in self.pythons)


def read_rule(reader: Reader, node: Node, packages: Collection[str]) -> ExcludeRule | None:
    """Read one exclude. None if it has a mistake, since the rest of it would match too much."""
    reports_before = reader.source.report_count
    fields = reader.fields(node, "an exclude", EXCLUDE_KEYS)
    formats_node = fields.get("formats") or fields.get("format")
    named: dict[str, Sequence[str]] = {
        "package": fields.words("package", partial(_parse_package, packages)),
        "cuda": fields.words("cuda", partial(versions.parse_cuda_pattern, known=reader.known)),
        "python": fields.words("python", versions.parse_python),
        "nccl": fields.words("nccl", versions.parse_any_linkage),
        "torch": fields.words("torch", partial(versions.parse_torch, known=reader.known)),
        "platform": fields.words("platform", versions.parse_platform),
        "formats": tuple(reader.words(formats_node, "formats", versions.parse_format)),
    }
    sms = frozenset(sm for sm, _ in fields.words("sm", partial(parse_sm, known=reader.known)))
    named["sm"] = _sm_names(sms)
    reason = fields.value("reason", str) or f"excluded on line {node.line}"
    if reader.source.report_count > reports_before:
        return None

    conditions = [f"{key} {' or '.join(words)}" for key, words in named.items() if words]
    try:
        mapping = _check_keys(node, fields, named)
    except Invalid as error:
        reader.report(node, error.message, error.fix)
        return None
    return ExcludeRule(
        node=mapping,
        summary=", ".join(conditions),
        reason=reason,
        packages=frozenset(named["package"]),
        cudas=_releases_matching(named["cuda"], reader.known.releases),
        pythons=frozenset(named["python"]),
        linkages=frozenset(named["nccl"]),
        torches=frozenset(named["torch"]),
        platforms=frozenset(named["platform"]),
        formats=frozenset(named["formats"]),
        sms=sms,
    )


def _check_keys(node: Node, fields: Fields, named: Mapping[str, Sequence[str]]) -> Map:
    """Return the exclude's mapping if its keys go together and each has a value. Otherwise raise Invalid."""
    if "format" in fields and "formats" in fields:
        raise Invalid("this exclude has both format and formats", "keep one of them")
    keys_with_values = [key for key in named if named[key]]
    no_value = Invalid(
        "this exclude lacks a value to match",
        "name a package or an axis, as in  {cuda: 13, reason: ...}",
    )
    if not isinstance(node, Map) or not keys_with_values:
        raise no_value
    written_keys = node.entries.keys() - {"reason"}
    if len(keys_with_values) < len(written_keys):
        raise no_value
    if named["sm"] and named["formats"]:
        raise Invalid("an exclude cannot name both sm and formats", "a cell's formats share one binary: drop one key")
    return node


def _parse_package(packages: Collection[str], text: str) -> str:
    if text not in packages:
        message = f"this exclude matches no cell: there is no package {quoted(text)}"
        raise Invalid(message, suggestion(text, packages))
    return text


def _releases_matching(patterns: Collection[str], releases: Iterable[str]) -> frozenset[str]:
    return frozenset(cuda for cuda in releases if versions.cuda_matches_any(patterns, cuda))


def _sm_names(sms: Iterable[Sm]) -> list[str]:
    return [str(sm) for sm in sorted(sms)]
