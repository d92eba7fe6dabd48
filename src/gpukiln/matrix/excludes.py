"""The `exclude` list. A rule removes whole cells, or only the Pythons, formats or SMs that it names."""

from collections import defaultdict
from collections.abc import Collection

from gpukiln.matrix.document import Node
from gpukiln.matrix.exclude_rule import ExcludeRule, read_rule
from gpukiln.matrix.reader import Reader
from gpukiln.model import Cell, Exclusion

# For a key of an exclude, the keys of the matrix that decide whether it can match.
_DEPENDS_ON = {
    "python": ("python",),
    "nccl": ("nccl", "libraries"),
    "torch": ("torch",),
    "platform": ("platform",),
    "formats": ("formats",),
    "format": ("formats",),
    "sm": ("sm", "static_sm"),
}


class Excludes:
    """Applies the rules, and remembers what went and which rules did nothing."""

    def __init__(self, reader: Reader, node: Node | None, packages: Collection[str]) -> None:
        self.excluded: list[Exclusion] = []
        self._reader = reader
        self._rules: list[ExcludeRule] = []
        self._rules_by_package: dict[str, list[ExcludeRule]] = defaultdict(list)
        self._general_rules: list[ExcludeRule] = []  # those that name no package
        self._general_matches: dict[tuple[object, ...], list[ExcludeRule]] = {}
        self._used: set[ExcludeRule] = set()
        for item in reader.items(node):
            if rule := read_rule(reader, item, packages):
                self._add(rule)

    def apply(self, cell: Cell) -> Cell | None:
        """Return what the rules leave of a cell, or None if they remove it whole."""
        if not self._rules:
            return cell
        rules = self._package_rules_matching(cell) + self._general_rules_matching(cell)
        self._used.update(rules)
        remainder = cell
        removed_parts = []
        for rule in rules:
            if not rule.matches(remainder):
                continue
            smaller = rule.remainder(remainder)
            if smaller is None:
                self.excluded.append(Exclusion(cell.id, rule.reason, cell))
                return None
            part = rule.removed_part(remainder)
            removed_parts.append(Exclusion(cell.id, rule.reason, cell, part))
            remainder = smaller
        self.excluded += removed_parts
        return remainder

    def report_idle(self, spoilt: Collection[str]) -> None:
        """Report each rule that matched no cell, unless a mistake in one of the `spoilt` keys may be the cause."""
        for rule in self._rules:
            if rule not in self._used and _deciding_keys(rule).isdisjoint(spoilt):
                message = f"this exclude matches no cell: {rule.summary}"
                self._reader.report(rule.node, message, "remove it, or name values that the matrix has")

    def _add(self, rule: ExcludeRule) -> None:
        self._rules.append(rule)
        if not rule.packages:
            self._general_rules.append(rule)
        for name in rule.packages:
            self._rules_by_package[name].append(rule)

    def _package_rules_matching(self, cell: Cell) -> list[ExcludeRule]:
        rules = self._rules_by_package.get(cell.package.name, ())
        return [rule for rule in rules if rule.matches(cell)]

    def _general_rules_matching(self, cell: Cell) -> list[ExcludeRule]:
        """Find the matching rules that name no package, once for all the cells that differ only in their package."""
        axes = (cell.cuda, cell.pythons, cell.nccl, cell.torch, cell.platform, cell.formats, cell.targets)
        rules = self._general_matches.get(axes)
        if rules is None:
            rules = [rule for rule in self._general_rules if rule.matches(cell)]
            self._general_matches[axes] = rules
        return rules


def _deciding_keys(rule: ExcludeRule) -> set[str]:
    """The keys of the matrix that decide whether a rule matches. With no CUDA there is no cell, so cuda always does."""
    keys = {"cuda"}
    for name in rule.node.entries:
        keys.update(_DEPENDS_ON.get(name, ()))
    return keys
