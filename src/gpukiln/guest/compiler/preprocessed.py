"""Reading the preprocessed text that nvcc gives to its steps: which file each part of it came from."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from .call import digest

_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)"([ \d]*)(?=\n)')
_LIBRARIES = (b"/opt/", b"/usr/")  # every other file is the project's own
_CUDAS_HEADERS = b"/targets/"
_DEVICE_CODE = re.compile(rb"__attribute__\(\((?:global|device|constant|shared|managed)\)\)")
# What a kernel that is a template can read though it comes later: a type's members, a constant, or a specialisation.
_DEFINITION = re.compile(rb"\b(?:constexpr|consteval|template|(?:struct|class|union|enum)(?=\b[^;{}:=]*[:{]))\b")
_LITERAL = re.compile(rb""" "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)' """, re.VERBOSE)
_PUNCTUATION = re.compile(rb"[{}();]")
_GOES_ON = re.compile(rb"\s*[^\s\w#]")  # after braces that are no function's body, as in `: a{1}, b{2} {`
_PYTHONS_NAME = re.compile(rb"\b_?Py[A-Z_]")


def _parts(text: bytes) -> Iterator[tuple[bytes, list[bytes], bytes]]:
    """Each file's name, the flags of its line marker, and the text up to the next marker."""
    pieces = _LINE_MARKER.split(text)
    for name, flags, part in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        yield name, flags.split(), part


def heaviest_header(text: bytes) -> tuple[str, float]:
    """Of the libraries' headers that the project includes, the one that brings in most of the text, and its share."""
    sizes: Counter[bytes] = Counter()
    includers: list[bytes] = []
    for name, flags, part in _parts(text):
        if b"1" in flags or not includers:
            includers.append(name)
        elif b"2" in flags:
            includers.pop()
        outermost = next((each for each in includers if each.startswith(_LIBRARIES)), b"")
        if not outermost.endswith(b"/cuda_runtime.h"):  # nvcc includes it in every source
            sizes[outermost] += len(part)
    del sizes[b""]
    if not sizes:
        return "", 0.0
    ((path, size),) = sizes.most_common(1)
    name = path.rpartition(b"/include/")[2].removeprefix(b"cccl/")
    return name.decode(errors="replace"), size / len(text)


def halves(text: bytes) -> tuple[str, set[str]] | None:
    """A digest of the text's device half, and one of each file in its host half. None if the first names Python.

    The device half is every library's file that has device code, and the project's own text up to the end of the last
    thing that a kernel could read. The host half is every other file, and all of the project's own text.
    """
    own = []
    libraries = defaultdict(list)
    for name, _, part in _parts(text):
        if name.startswith(_LIBRARIES):
            libraries[name].append(part)
        else:
            own.append(part)
    own_text = b"".join(own)
    kernels = _within_reach_of_kernels(own_text)
    if _PYTHONS_NAME.search(_LITERAL.sub(b"", kernels)):
        return None

    device = hashlib.sha256(_packed(kernels))
    host = {digest(_packed(own_text))[:16]}
    for name, parts in sorted(libraries.items()):
        content = b"".join(parts)
        file = name + b"\0" + _packed(content) + b"\0"
        if _CUDAS_HEADERS in name or _DEVICE_CODE.search(content):
            device.update(file)
        else:
            host.add(digest(file)[:16])
    return device.hexdigest(), host


def _within_reach_of_kernels(text: bytes) -> bytes:
    """The text up to the end of its last device function or definition.

    Later code can only give a kernel template arguments, and those show in its name for every SM.
    """
    code = _LITERAL.sub(lambda literal: b" " * len(literal[0]), text)
    end = 0
    for start in sorted(match.end() for pattern in (_DEVICE_CODE, _DEFINITION) for match in pattern.finditer(code)):
        if start > end:
            end = _end_of_declaration(code, start)
    return text[:end]


def _end_of_declaration(code: bytes, start: int) -> int:
    """After its semicolon, or after its body if it is a function."""
    depth = 0
    is_function = False
    for mark in _PUNCTUATION.finditer(code, start):
        if mark[0] in b"{(":
            depth += 1
        elif mark[0] in b"})":
            depth -= 1
        if depth > 0:
            continue
        if mark[0] == b";" or (mark[0] == b"}" and is_function and not _GOES_ON.match(code, mark.end())):
            return mark.end()
        is_function = is_function or mark[0] == b")"
    return len(code)


def _packed(text: bytes) -> bytes:
    """Where the preprocessor breaks its lines depends on which headers it had already seen."""
    return text.translate(None, b" \n")
