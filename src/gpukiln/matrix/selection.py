"""The selectors that narrow a matrix to the cells wanted now."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpukiln.core.errors import UsageError
from gpukiln.matrix.hints import suggestion
from gpukiln.matrix.versions import PYTHONS, cuda_matches_any
from gpukiln.model import Cell, Exclusion, Format, Linkage, Matrix, facts


@dataclass(frozen=True)
class Selection:
    """A cell must match one value of each field that is not empty."""

    packages: tuple[str, ...] = ()
    cuda: tuple[tuple[str, ...], ...] = ()  # one value of every group: a later --cuda narrows an earlier one
    pythons: tuple[str, ...] = ()
    nccl: tuple[Linkage, ...] = ()  # shared also keeps the cells without NCCL
    formats: tuple[Format, ...] = ()
    only: tuple[str, ...] = ()  # globs over cell ids
    platforms: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any((self.packages, self.cuda, self.pythons, self.nccl, self.formats, self.only, self.platforms))

    def __str__(self) -> str:
        """The selection as it is typed on the command line."""
        options = [("--package", self.packages)]
        for group in self.cuda:
            options.append(("--cuda", group))
        options += [
            ("--python", self.pythons),
            ("--nccl", self.nccl),
            ("--format", self.formats),
            ("--platform", self.platforms),
            ("--only", self.only),
        ]
        return " ".join(_spell_option(name, values) for name, values in options if values)

    def matches(self, cell: Cell) -> bool:
        if self.packages and cell.package.name not in self.packages:
            return False
        if self.platforms and cell.platform not in self.platforms:
            return False
        for group in self.cuda:
            if not cuda_matches_any(group, cell.cuda):
                return False
        if self.pythons and set(self.pythons).isdisjoint(cell.pythons):
            return False
        if self.nccl and not self._matches_linkage(cell.nccl):
            return False
        if self.formats and set(self.formats).isdisjoint(cell.formats):
            return False
        if self.only:
            return any(fnmatchcase(cell.id, glob) for glob in self.only)
        return True

    def _matches_linkage(self, linkage: Linkage) -> bool:
        if linkage == "none" and "shared" in self.nccl:
            return True
        return linkage in self.nccl


def select(matrix: Matrix, selection: Selection) -> Matrix:
    """The matrix with only the selected cells and formats. Raises UsageError if that leaves nothing."""
    if not selection and matrix.cells:
        return matrix
    _check_names(matrix, selection)
    cells = []
    for cell in matrix.cells:
        if selection.matches(cell):
            cells.append(_with_only_formats(cell, selection.formats))
    excluded = []
    for exclusion in matrix.excluded:
        if not exclusion.cell or selection.matches(exclusion.cell):
            excluded.append(exclusion)
    if not cells:
        raise _no_cell_error(matrix, selection, excluded)
    return dataclasses.replace(matrix, cells=tuple(cells), excluded=tuple(excluded))


def _with_only_formats(cell: Cell, formats: tuple[Format, ...]) -> Cell:
    if not formats:
        return cell
    kept = tuple(name for name in cell.formats if name in formats)
    if kept == cell.formats:
        return cell
    return dataclasses.replace(cell, formats=kept)


def _check_names(matrix: Matrix, selection: Selection) -> None:
    """Refuse a package or a glob that matches no cell.

    A misspelt name among right ones would otherwise build less than was asked for, in silence.
    """
    cells = list(matrix.cells)
    for exclusion in matrix.excluded:
        if exclusion.cell:
            cells.append(exclusion.cell)
    packages = dict.fromkeys(cell.package.name for cell in cells)
    for name in selection.packages:
        if name not in packages:
            message = f"--package {name} matches no cell of {matrix.file.name}"
            raise UsageError(message, suggestion(name, packages))
    for glob in selection.only:
        if not any(fnmatchcase(cell.id, glob) for cell in cells):
            message = f"--only {glob} matches no cell of {matrix.file.name}"
            raise UsageError(message, _fix_for_glob(cells))


def _fix_for_glob(cells: Sequence[Cell]) -> str:
    if not cells:
        return ""
    example = cells[0]
    return f"give a whole id or a glob, such as {example.id} or '{example.package.name}-*'"


def _no_cell_error(matrix: Matrix, selection: Selection, excluded: Sequence[Exclusion]) -> UsageError:
    message = f"{matrix.file.name} has no cell"
    if selection:
        message = f"{selection} leaves no cell of {matrix.file.name}"
    platforms = sorted({cell.platform for cell in matrix.cells})
    if platforms and selection.platforms and set(platforms).isdisjoint(selection.platforms) and not excluded:
        listed = ", ".join([*platforms, *selection.platforms])
        return UsageError(message, f"give --platform {','.join(platforms)}, or set in the matrix  platform: [{listed}]")
    if excluded:
        first = excluded[0]
        message += f": {first.id} is excluded ({first.reason})"
        return UsageError(message, "gpukiln plan lists them all")
    return UsageError(message, f"loosen the selectors; the matrix has {_available_options(matrix.cells)}")


def _available_options(cells: Sequence[Cell]) -> str:
    """Spell the selectors with every value that some cell has."""
    cudas = set()
    pythons: set[str] = set()
    linkages = set()
    formats: set[Format] = set()
    for cell in cells:
        cudas.add(cell.cuda)
        pythons.update(cell.pythons)
        linkages.add(cell.nccl)
        formats.update(cell.formats)
    options = [
        _spell_option("--cuda", sorted(cudas, key=facts.version_key)),
        _spell_option("--python", sorted(pythons, key=PYTHONS.index)),
        _spell_option("--nccl", sorted(linkages)),
        _spell_option("--format", sorted(formats)),
    ]
    if any(cell.target.is_cross_built for cell in cells):
        options.append(_spell_option("--platform", sorted({cell.platform for cell in cells})))
    return " ".join(options)


def _spell_option(name: str, values: Iterable[str]) -> str:
    return f"{name} {','.join(values)}"
