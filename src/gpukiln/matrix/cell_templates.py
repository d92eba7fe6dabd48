"""A package's settings that may be templates, and so have a value of their own in each cell."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gpukiln.matrix.document import Node, Scalar
from gpukiln.matrix.parsers import parse_variable
from gpukiln.matrix.reader import Invalid, Reader
from gpukiln.matrix.targets import spell
from gpukiln.model import Cell, Package, Pairs

if TYPE_CHECKING:
    from gpukiln.matrix.templates import Template

# The names that a template can use, and how a cell gives the value of each.
FIELDS: Mapping[str, Callable[[Cell], object]] = {
    "id": lambda cell: cell.id,
    "package": lambda cell: cell.package.name,
    "cuda": lambda cell: cell.cuda,
    "cuda_major": lambda cell: cell.cuda_major,
    "python": lambda cell: cell.pythons[0],
    "pythons": lambda cell: cell.pythons,
    "sm": lambda cell: tuple(map(str, cell.targets.sass)),
    "ptx": lambda cell: tuple(map(str, cell.targets.ptx)),
    "sm_list": lambda cell: tuple(spell(cell.targets)),
    "nccl": lambda cell: cell.nccl,
    "torch": lambda cell: cell.torch or "",
    "cudaarchs": lambda cell: cell.targets.cudaarchs(),
    "platform": lambda cell: cell.platform,
    "arch": lambda cell: cell.target.arch,
}
_FIELDS_FROM_TARGETS = frozenset({"sm", "ptx", "sm_list", "cudaarchs"})


class Renderer:
    """For a whole matrix: compiles each template once, and renders it once for each set of the values that it uses."""

    def __init__(self) -> None:
        self._templates: dict[str, Template] = {}
        self._rendered: dict[tuple[object, ...], str] = {}

    def compile(self, text: str) -> None:
        if text not in self._templates:
            from gpukiln.matrix.templates import Template

            self._templates[text] = Template(text, FIELDS)

    def render(self, text: str, cell: Cell) -> str:
        template = self._templates[text]
        key = _cache_key(template, cell)
        if key not in self._rendered:
            values = {field: FIELDS[field](cell) for field in template.fields}
            self._rendered[key] = template.render(values)
        return self._rendered[key]


class _Written(NamedTuple):
    place: Scalar
    parse: Callable[[str], str] | None  # checks the result


class PackageTemplates:
    """Reads one package's settings with the templates left in them, and then fills those in for each cell."""

    def __init__(self, reader: Reader, renderer: Renderer) -> None:
        self._reader = reader
        self._renderer = renderer
        self._written: dict[tuple[str, str], _Written] = {}  # by the setting's name and the template's text
        self._env: list[tuple[str, str]] = []
        self._package_has_templates = False

    def read_env(self, node: Node | None) -> None:
        for key, value in self._reader.entries(node, "env"):
            name = self._reader.value(key, "env", parse_variable)
            scalar = self._reader.scalar(value, key.text)
            if name and scalar:
                self._env.append((name, self._note(f"env {name}", scalar, parse=None)))
        self._env.sort()

    def read_pairs(self, node: Node | None, what: str) -> Pairs:
        """Read pairs of a setting and its value. A setting with a list gives one pair for each item."""
        pairs = []
        for key, value in self._reader.entries(node, what):
            for item in self._reader.items(value):
                if scalar := self._reader.scalar(item, key.text):
                    self._package_has_templates |= _is_template(scalar.text)
                    pairs.append((key.text, self._note(f"{what} {key.text}", scalar, parse=None)))
        return tuple(pairs)

    def read_lines(self, node: Node | None, what: str, parse: Callable[[str], str]) -> tuple[str, ...]:
        """Read a list, with its repeats. `parse` checks a plain item now, and a template once it is filled in."""
        lines = []
        for item in self._reader.items(node):
            if isinstance(item, Scalar) and _is_template(item.text):
                self._package_has_templates = True
                lines.append(self._note(what, item, parse))
            elif line := self._reader.value(item, what, parse):
                lines.append(line)
        return tuple(lines)

    def read_requirements(self, node: Node | None, what: str, parse: Callable[[str], str]) -> tuple[str, ...]:
        """Like `read_lines`, but drops repeats."""
        return tuple(dict.fromkeys(self.read_lines(node, what, parse)))

    def fill(self, cell: Cell) -> Cell:
        """Give a cell its `env`, and a package with no template left in it."""
        if self._env:
            cell = dataclasses.replace(cell, env=self._pairs("env", self._env, cell))
        if self._package_has_templates:
            cell = dataclasses.replace(cell, package=self._package(cell))
        return cell

    def _package(self, cell: Cell) -> Package:
        package = cell.package
        conda_requires = self._lines("conda run_requires", package.conda.run_requires, cell)
        test_requires = self._lines("test requires", package.test.requires, cell)
        return dataclasses.replace(
            package,
            config_settings=self._pairs("config_settings", package.config_settings, cell),
            before_build=self._lines("before_build", package.before_build, cell),
            build_requires=self._lines("build_requires", package.build_requires, cell),
            run_requires=self._lines("run_requires", package.run_requires, cell),
            conda=dataclasses.replace(package.conda, run_requires=conda_requires),
            test=dataclasses.replace(package.test, requires=test_requires),
        )

    def _note(self, what: str, scalar: Scalar, parse: Callable[[str], str] | None) -> str:
        """Return the text. If it is a template, compile it and remember where it stands."""
        if not _is_template(scalar.text):
            return scalar.text
        try:
            self._renderer.compile(scalar.text)
        except Invalid as error:
            self._reader.report(scalar, f"{what}: {error.message}", error.fix)
        else:
            self._written[what, scalar.text] = _Written(scalar, parse)
        return scalar.text

    def _pairs(self, what: str, pairs: Iterable[tuple[str, str]], cell: Cell) -> Pairs:
        return tuple((key, self._value(f"{what} {key}", text, cell)) for key, text in pairs)

    def _lines(self, what: str, lines: Iterable[str], cell: Cell) -> tuple[str, ...]:
        """Fill in a list. An item that comes out empty is left out, so that an `if` can choose its cells."""
        values = [self._value(what, line, cell) for line in lines]
        return tuple(value for value in values if value)

    def _value(self, what: str, text: str, cell: Cell) -> str:
        """Fill in one text. A failure is reported for the first cell only."""
        written = self._written.get((what, text))
        if not written:
            return text
        try:
            value = self._renderer.render(text, cell)
            if written.parse is None:
                return value
            value = value.strip()
            return written.parse(value) if value else ""
        except Invalid as error:
            del self._written[what, text]
            self._reader.report(written.place, f"{what}, for {cell.id}: {error.message}", error.fix)
            return ""


def _is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def _cache_key(template: "Template", cell: Cell) -> tuple[object, ...]:
    """All that a template's result depends on. The targets stand for the fields that are slow to make from them."""
    key: list[object] = [template]
    for field in template.fields:
        if field in _FIELDS_FROM_TARGETS:
            key.append(cell.targets)
        else:
            key.append(FIELDS[field](cell))
    return tuple(key)
