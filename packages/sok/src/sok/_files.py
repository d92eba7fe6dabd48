"""The file format: a NumPy .npz archive of a JSON header and the rows, with no pickles."""

import json
import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sok._backend import require
from sok._config import Config, Rows, whole
from sok._hashing import MAX_RANKS

FORMAT = "sok.table"
VERSION = 1

StrPath = str | os.PathLike[str]


class Saved(NamedTuple):
    """A file's content: one rank's part of a table. A whole table is rank 0 of 1."""

    config: Config
    rows: Rows
    rank: int = 0
    ranks: int = 1


def write(path: StrPath, saved: Saved) -> None:
    """Replace `path` in one step, so that it holds the old table or the new one whatever happens."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: make the folder {target.parent} first")
    header = {"format": FORMAT, "version": VERSION, "rank": saved.rank, "ranks": saved.ranks, **saved.config.to_json()}
    arrays: dict[str, Any] = {name: array for name, array in saved.rows._asdict().items() if array is not None}
    draft = target.with_name(f".sok-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: StrPath) -> Saved:
    """Read a file that `write` made, in this release or an earlier one."""
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            version = whole("version", header["version"], 1, 2**31)
            if version <= VERSION:
                return _parse(header, archive)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, NumPy and json each meet damage with errors of several kinds
            raise ValueError(f"{path} is damaged, or is not a table that sok saved: {error}") from error
    raise ValueError(f"{path} has format version {version}, and this sok reads up to {VERSION}: upgrade gpukiln-sok")


def _parse(header: dict[str, Any], archive: Any) -> Saved:
    config = Config.from_json(header)
    ids = require(archive["ids"], "ids", "int64")
    shape = (len(ids), config.dim)
    weights = require(archive["weights"], "weights", "float32", shape)
    state = require(archive["state"], "state", "float32", shape) if config.stateful else None
    ranks = whole("ranks", header["ranks"], 1, MAX_RANKS)
    return Saved(config, Rows(ids, weights, state), whole("rank", header["rank"], 0, ranks - 1), ranks)
