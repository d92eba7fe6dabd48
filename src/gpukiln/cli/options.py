"""The options of every command that reads the matrix: -f and the selectors."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpukiln.core.errors import UsageError
from gpukiln.matrix import Selection, load, select, sizes, versions
from gpukiln.matrix.reader import Invalid
from gpukiln.model import Matrix

T = TypeVar("T")

DEFAULT_MATRIX = Path("matrix.yaml")

_SELECTORS_HELP = "Each can be repeated, and takes several values with commas between."
_SELECTORS = (
    ("--package", "NAME", "a key under packages"),
    ("--cuda", "VERSION", "12 or 12.9; a second --cuda narrows the first"),
    ("--python", "X.Y", "cells that serve this Python"),
    ("--nccl", "LINKAGE", "shared (with the cells that have no NCCL), static or none"),
    ("--format", "FORMAT", "wheel or conda"),
    ("--platform", "NAME", "linux-x86_64 or linux-aarch64"),
    ("--only", "ID-GLOB", "cells whose id matches, as in 'demo-cu129-*'"),
)


def add_matrix_arguments(parser: argparse.ArgumentParser, selectors_help: str = _SELECTORS_HELP) -> None:
    parser.add_argument("-f", "--file", type=Path, default=DEFAULT_MATRIX, help="the matrix (default: matrix.yaml)")
    group = parser.add_argument_group("selectors", selectors_help)
    for name, metavar, text in _SELECTORS:
        group.add_argument(name, action="append", default=[], metavar=metavar, help=text)


def selection(args: argparse.Namespace) -> Selection:
    return Selection(
        packages=_values("--package", args.package, str),
        cuda=tuple(_values("--cuda", [given], versions.parse_cuda_selector) for given in args.cuda),
        pythons=_values("--python", args.python, versions.parse_python),
        nccl=_values("--nccl", args.nccl, versions.parse_any_linkage),
        formats=_values("--format", args.format, versions.parse_format),
        only=_values("--only", args.only, str),
        platforms=_values("--platform", args.platform, versions.parse_platform),
    )


def matrix_file(args: argparse.Namespace) -> Path:
    """The file that -f names; a folder stands for the matrix.yaml in it."""
    path: Path = args.file
    if path.is_dir():
        return path / DEFAULT_MATRIX
    return path


def load_matrix(args: argparse.Namespace) -> tuple[Matrix, Matrix]:
    """The whole matrix, and the selected part of it."""
    whole = load(matrix_file(args))
    return whole, select(whole, selection(args))


def size(text: str) -> int:
    """Read a size such as 500MB or 2GiB as a number of bytes. It serves as an option's type."""
    try:
        return sizes.parse_size(text)
    except Invalid:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB") from None


def split_list(text: str) -> list[str]:
    """The values in an option's text, which has commas or spaces between them."""
    return text.replace(",", " ").split()


def _values(option: str, given: list[str], parse: Callable[[str], T]) -> tuple[T, ...]:
    """Parse all that was given for one selector, and drop repeats."""
    values = []
    for text in given:
        words = split_list(text)
        if not words:
            raise UsageError(f"{option} is empty", "give it a value, or leave it out")
        try:
            values += [parse(word) for word in words]
        except Invalid as error:
            raise UsageError(f"{option} {text} matches no cell: {error.message}", error.fix) from None
    return tuple(dict.fromkeys(values))
