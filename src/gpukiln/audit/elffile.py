"""The tables of an ELF file, read in bounded pieces. Anything malformed raises ValueError.

pyelftools takes seconds on a large symbol table and trusts the sizes that a file states, so this uses `struct`.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, NamedTuple

MAGIC = b"\x7fELF"
CHUNK = 1 << 20

_MAX_TABLE = 96 << 20
_MAX_NAME = 1 << 16
_MAX_ROWS = 4096  # of the dynamic section and of the version needs
_PT_LOAD, _PT_DYNAMIC = 1, 2
_SHT_NOBITS, _SHT_DYNSYM = 8, 11
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 14, 15, 29
_GNU_HASH, _VERNEED = 0x6FFFFEF5, 0x6FFFFFFE
_LOCAL, _WEAK = 0, 2
_ABSOLUTE = 0xFFF1

# For 32 and 64 bits. Fields that are not needed are padding, so that both give the same tuples.
_LAYOUTS = {
    "header": ("16xHH8xII6xHHHHH", "16xHH12xQQ6xHHHHH"),
    "segment": ("III4xII8x", "I4xQQ8xQQ8x"),
    "section": ("II8xIII12x", "II16xQQI20x"),
    "dynamic": ("II", "QQ"),
    "symbol": ("I8xBxH", "IBxH16x"),
}


@dataclass(frozen=True)
class Span:
    """A range of bytes in a file, beyond which nothing can be read."""

    file: IO[bytes]
    start: int
    size: int

    @classmethod
    def of(cls, file: IO[bytes]) -> "Span":
        return cls(file, 0, file.seek(0, os.SEEK_END))

    def part(self, offset: int, size: int) -> "Span":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ValueError("it ends before the data that it lists")
        return Span(self.file, self.start + offset, size)

    def read(self, offset: int, size: int) -> bytes:
        start = self.part(offset, size).start
        if size > _MAX_TABLE:
            raise ValueError(f"it has a table of over {_MAX_TABLE >> 20} MiB")
        self.file.seek(start)
        return self.file.read(size)

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def windows(self, overlap: int) -> Iterator[tuple[int, bytes]]:
        """Pieces with their offsets, such that any text of up to `overlap` bytes is whole in one of them."""
        for offset in range(0, self.size, CHUNK):
            yield offset, self.read(offset, min(CHUNK + overlap, self.size - offset))


class Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


@dataclass(frozen=True)
class Dynamic:
    """What the dynamic loader reads."""

    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpaths: tuple[str, ...] = ()  # RUNPATH's entries or, if there is none, RPATH's
    runpath: bool = False  # a RUNPATH serves this file alone; an RPATH also serves what the file loads
    imports: frozenset[str] = frozenset()
    weak_imports: frozenset[str] = frozenset()  # those of `imports` that may stay undefined
    exports: frozenset[str] = frozenset()
    versions: tuple[tuple[str, str], ...] = ()  # such as ("libc.so.6", "GLIBC_2.28")


class ElfFile:
    def __init__(self, span: Span) -> None:
        self.span = span
        bits, order = span.read(4, 2)
        if bits not in (1, 2) or order not in (1, 2):
            raise ValueError("its ELF header is damaged")
        self._wide = bits == 2
        self._order = "<" if order == 1 else ">"
        header = next(self._rows("header", 0, 1))
        self.kind, self.machine, segments_at, self._sections_at, _, segments, _, self._count, self._names = header
        self.segments = tuple(map(Segment._make, self._rows("segment", segments_at, segments)))
        self._loads = [segment for segment in self.segments if segment.kind == _PT_LOAD]

    @property
    def mapped_size(self) -> int:
        """The stretch of addresses that the file takes once loaded."""
        ends = [address for load in self._loads for address in (load.address, load.address + load.memory_size)]
        return max(ends) - min(ends) if ends else 0

    @property
    def has_sections(self) -> bool:
        return bool(self._sections)

    def sections(self, name: str) -> list[Span]:
        if not self._sections:
            return []
        names, wanted = self._section_names, name.encode() + b"\0"
        found = {row[2:4] for row in self._sections if row.kind != _SHT_NOBITS and names.startswith(wanted, row.name)}
        if sum(size for _, size in found) > self.span.size:
            raise ValueError("its sections overlap")
        return [self.span.part(offset, size) for offset, size in sorted(found)]

    def dynamic(self, prefixes: tuple[bytes, ...] = (b"",)) -> Dynamic:
        """The dynamic section, with the symbols whose names start with one of `prefixes`."""
        rows = list(self._dynamic_rows())
        tags = dict(rows)
        if _STRTAB not in tags:
            return Dynamic()
        strings = _Strings(self._at(tags[_STRTAB]).read(0, tags.get(_STRSZ, 0)))
        search = tags.get(_RUNPATH, tags.get(_RPATH))
        path = "" if search is None else strings[search]
        symbols = [
            (strings[name], binding, section)
            for name, binding, section in self._symbols(tags)
            if strings.data.startswith(prefixes, name)
        ]
        return Dynamic(
            needed=tuple(strings[value] for tag, value in rows if tag == _NEEDED),
            soname=strings[tags[_SONAME]] if _SONAME in tags else None,
            rpaths=tuple(path.split(":")) if path else (),
            runpath=_RUNPATH in tags,
            imports=frozenset(name for name, _, section in symbols if not section),
            weak_imports=frozenset(name for name, binding, section in symbols if not section and binding == _WEAK),
            exports=frozenset(name for name, _, section in symbols if section not in (0, _ABSOLUTE)),
            versions=tuple((strings[library], strings[version]) for library, version in self._version_needs(tags)),
        )

    @cached_property
    def _sections(self) -> list[_Section]:
        if not self._sections_at:
            return []
        count = self._count or _Section._make(next(self._rows("section", self._sections_at, 1))).size
        if count > 1 << 18:
            raise ValueError(f"it lists {count} sections")
        return list(map(_Section._make, self._rows("section", self._sections_at, count)))

    @cached_property
    def _section_names(self) -> bytes:
        index = self._sections[0].link if self._names == 0xFFFF else self._names
        if index >= len(self._sections):
            raise ValueError("its section names are missing")
        return self.span.read(self._sections[index].offset, self._sections[index].size)

    def _layout(self, name: str) -> struct.Struct:
        return struct.Struct(self._order + _LAYOUTS[name][self._wide])

    def _rows(self, name: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        layout = self._layout(name)
        return layout.iter_unpack(self.span.read(offset, count * layout.size) if count else b"")

    def _unpack(self, span: Span, offset: int, layout: str) -> tuple[int, ...]:
        return struct.unpack(self._order + layout, span.read(offset, struct.calcsize(self._order + layout)))

    def _at(self, address: int) -> Span:
        """The file from where `address` is loaded from."""
        for load in self._loads:
            if load.address <= address < load.address + load.file_size:
                offset = load.offset + address - load.address
                return self.span.part(offset, self.span.size - offset)
        raise ValueError("its dynamic section points outside the file")

    def _dynamic_rows(self) -> Iterator[tuple[int, int]]:
        for segment in [segment for segment in self.segments if segment.kind == _PT_DYNAMIC][:1]:
            count = min(segment.file_size // self._layout("dynamic").size, _MAX_ROWS)
            for tag, value in self._rows("dynamic", segment.offset, count):
                if not tag:
                    return
                yield tag, value

    def _symbols(self, tags: dict[int, int]) -> Iterator[tuple[int, int, int]]:
        """The name's offset, the binding and the section of each global symbol."""
        if _SYMTAB in tags:
            for name, info, section in self._rows(
                "symbol", self._at(tags[_SYMTAB]).start - self.span.start, self._symbol_count(tags)
            ):
                if name and info >> 4 != _LOCAL:
                    yield name, info >> 4, section

    def _symbol_count(self, tags: dict[int, int]) -> int:
        for section in self._sections:
            if section.kind == _SHT_DYNSYM:
                return section.size // self._layout("symbol").size
        if _HASH in tags:
            return self._unpack(self._at(tags[_HASH]), 0, "II")[1]
        return self._gnu_hash_count(self._at(tags[_GNU_HASH])) if _GNU_HASH in tags else 0

    def _gnu_hash_count(self, table: Span) -> int:
        """The table states no length: the last symbol ends the chain of the highest bucket."""
        buckets, first, blooms = self._unpack(table, 0, "III")
        at = 16 + blooms * (8 if self._wide else 4)
        last: int = max(struct.iter_unpack(self._order + "I", table.read(at, 4 * buckets)), default=(0,))[0]
        if last < first:
            return first
        for index in range(last, last + _MAX_ROWS):
            if self._unpack(table, at + 4 * (buckets + index - first), "I")[0] & 1:
                return index + 1
        raise ValueError("its symbol hash table is damaged")

    def _version_needs(self, tags: dict[int, int]) -> list[tuple[int, int]]:
        if _VERNEED not in tags:
            return []
        table, at = self._at(tags[_VERNEED]), 0
        needs: list[tuple[int, int]] = []
        for _ in range(_MAX_ROWS):
            count, library, item, following = self._unpack(table, at, "2xHIII")
            if len(needs) + count > _MAX_ROWS:
                break
            for _ in range(count):
                version, step = self._unpack(table, at + item, "8xII")
                needs.append((library, version))
                item += step
            if not following:
                return needs
            at += following
        raise ValueError("its symbol versions are damaged")


class _Strings:
    """A string table. Names may overlap, so a small table could otherwise decode to any size."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = 4 * len(data) + CHUNK

    def __getitem__(self, offset: int) -> str:
        end = self.data.find(b"\0", offset, offset + _MAX_NAME) if offset < len(self.data) else -1
        self._allowance -= end - offset + 16
        if end < 0 or self._allowance < 0:
            raise ValueError("its string table is damaged")
        return self.data[offset:end].decode(errors="replace")
