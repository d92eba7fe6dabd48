"""The only changes to a command of nvcc: its SMs, its host compiler, its threads, and a C++11 that would fail."""

import os

from . import arguments
from .arguments import Option, having, without
from .cell import CellSettings

ARCH_FLAGS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
# These make text or a single image, and most refuse several SMs.
NO_SM_LIST = (
    *arguments.PREPROCESSING,
    *("-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"),
)
_OURS_TO_CHOOSE = ("-ccbin", "--compiler-bindir", "-t", "--threads")
_STANDARD_FLAGS = ("-std", "--std")
_FILE_FLAGS = ("-optf", "--options-file")
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_DEEPEST_FILE = 15  # as nvcc has it


def for_cell(cell: CellSettings, words: list[str], env: dict[str, str]) -> list[Option]:
    """The options to run nvcc with. If its variables had to be read into them, they are taken out of `env`."""
    typed = arguments.parse(words, nvcc=True)
    try:
        before, after = (_parse_text(env.get(name, ""), 0) for name in _VARIABLES)
        every = before + _with_files_read(typed, 0) + after
    except (OSError, ValueError):
        return typed  # nvcc says best what is wrong
    gencode = _gencode(cell, every)
    standard = _standard(cell, every)
    unwanted: tuple[str, ...] = _OURS_TO_CHOOSE
    if gencode:
        unwanted += ARCH_FLAGS
    if standard:
        unwanted += _STANDARD_FLAGS
    if len(having(every, *unwanted)) == len(having(typed, *unwanted)):
        return without(typed, *unwanted) + gencode + standard
    for name in _VARIABLES:
        env.pop(name, None)
    return without(every, *unwanted) + gencode + standard


def _gencode(cell: CellSettings, options: list[Option]) -> list[Option]:
    """The cell's SMs, if the matrix forces them or the command names none or `native`; otherwise nothing."""
    inputs = arguments.input_files(options)
    if not inputs or inputs == ["__cmake_determine_cuda"] or having(options, *NO_SM_LIST):
        return []
    gencode = arguments.parse(cell.gencode, nvcc=True)
    if os.path.basename(inputs[0]) == "CMakeCUDACompilerABI.cu":  # a test of the host's ABI, which one SM shows
        return gencode[:1]
    if inputs == ["CMakeCUDACompilerId.cu"] and not having(options, "-c"):  # it asks for nvcc's own default
        return []
    given = [option.value for option in having(options, *ARCH_FLAGS)]
    if cell.force_sm or not given or "native" in given:
        return gencode
    return []


def _standard(cell: CellSettings, options: list[Option]) -> list[Option]:
    """C++14, if the command asks for C++11 of an nvcc that cannot compile even an empty file so; otherwise nothing."""
    given = [option.value for option in having(options, *_STANDARD_FLAGS)]
    if cell.cxx11_fails and given and given[-1] == "c++11":
        return arguments.parse(["-std=c++14"], nvcc=True)
    return []


def _with_files_read(options: list[Option], depth: int) -> list[Option]:
    if depth > _DEEPEST_FILE:
        raise ValueError("option files name each other")
    expanded = []
    for option in options:
        if option.flag not in _FILE_FLAGS:
            expanded.append(option)
            continue
        for path in option.value.split(","):
            with open(path, errors="surrogateescape") as file:
                expanded += _parse_text(file.read(), depth + 1)
    return expanded


def _parse_text(text: str, depth: int) -> list[Option]:
    """nvcc knows double quotes and backslashes, but no single quotes and no comments."""
    if not text:
        return []
    import shlex

    words = shlex.shlex(text, posix=True)
    words.whitespace_split = True
    words.quotes = '"'
    words.commenters = ""
    return _with_files_read(arguments.parse(list(words), nvcc=True), depth)
