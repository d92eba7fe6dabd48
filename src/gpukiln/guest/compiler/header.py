"""The format of a recording's header: named tables of texts, with a NUL after each text.

Recordings travel between machines, so reading one must run nothing. Importing json would double the wrapper's start.
"""

import os

Row = tuple[str, ...]

_SIGNATURE = "gpukiln recording 1"


def pack(tables: dict[str, list[Row]]) -> bytes:
    """Each table is its name, its counts of rows and of columns, and then its rows."""
    fields = [_SIGNATURE]
    for name, rows in tables.items():
        columns = len(rows[0]) if rows else 1
        fields += [name, str(len(rows)), str(columns)]
        for row in rows:
            fields += row
    return os.fsencode("\0".join(fields) + "\0")


def unpack(data: bytes) -> dict[str, list[Row]]:
    """Raises ValueError if `pack` did not write it."""
    signature, *fields = os.fsdecode(data).split("\0")[:-1]
    if signature != _SIGNATURE:
        raise ValueError(signature)
    tables = {}
    start = 0
    while start < len(fields):
        name, rows, columns = fields[start : start + 3]
        if not (rows.isdecimal() and columns.isdecimal()):
            raise ValueError(name)
        end = start + 3 + int(rows) * int(columns)
        cells = fields[start + 3 : end]
        tables[name] = list(zip(*(cells[column :: int(columns)] for column in range(int(columns))), strict=True))
        start = end
    return tables
