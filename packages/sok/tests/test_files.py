"""Saving and loading."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import sok
from numpy.testing import assert_array_equal

GOLDEN = Path(__file__).parent / "data" / "version1.sok"


def with_header(path, **changes):
    with np.load(GOLDEN) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | changes
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


def splitmix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_version_1_still_loads(place):
    table = sok.Table.load(GOLDEN, device=place.device)
    assert table.optimizer == sok.Adagrad(0.5, 0.25, 1e-6)
    assert [array.tolist() for array in table.export()] == [
        [-(2**63), -1, 7],
        [[1, 2], [3, 4], [5, 6]],
        [[0.5, 1], [1.5, 2], [2.5, 3]],
    ]


def test_version_1_fixes_the_rows_and_owners_of_ids_not_yet_seen(place):
    golden, seed, scale, key = 0x9E3779B97F4A7C15, 11, 0.125, 12345
    base = splitmix(key ^ splitmix(seed + golden))
    expected = [((splitmix((base + column * golden) % 2**64) >> 40) / 2**23 - 1) * scale for column in (1, 2)]
    assert place.lookup(sok.Table.load(GOLDEN, device=place.device), [key]).tolist() == [expected]
    assert sok.owners([key], 1000).tolist() == [(splitmix(key + golden) >> 32) % 1000]


@pytest.mark.parametrize("optimizer", [sok.SGD(1), sok.Adagrad(0.5)], ids=["sgd", "adagrad"])
def test_training_resumes_where_it_stopped(place, tmp_path, optimizer):
    path = tmp_path / "my tablé"
    original = place.table(3, optimizer, seed=9)
    place.backward(original, [1, 2], None, np.ones((2, 3)))
    original.save(str(path))
    loaded = sok.Table.load(path, device=place.device)
    for table in (original, loaded):
        place.backward(table, [2, 3], None, np.ones((2, 3)))
    np.testing.assert_equal(loaded.export(), original.export())
    assert list(tmp_path.iterdir()) == [path]


def test_an_empty_table(place, tmp_path):
    place.table(5).save(tmp_path / "t")
    assert sok.Table.load(tmp_path / "t", device="cpu").export().weights.shape == (0, 5)


def test_a_failed_save_keeps_the_old_file(host, tmp_path, monkeypatch):
    path = tmp_path / "t"
    path.write_bytes(GOLDEN.read_bytes())

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        host.table(1).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == GOLDEN.read_bytes()


def test_saving_keeps_links_and_permissions(host, tmp_path):
    real, link = tmp_path / "real", tmp_path / "latest"
    real.touch(0o600)
    link.symlink_to(real)
    host.table(3).save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert sok.Table.load(real, device="cpu").dim == 3


def test_a_missing_folder_is_named(host, tmp_path):
    with pytest.raises(FileNotFoundError, match="make the folder"):
        host.table(1).save(tmp_path / "absent" / "t")


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        sok.Table.load(with_header(tmp_path / "t.npz", version=2, optimizer="new"), device="cpu")


@pytest.mark.parametrize("change", [{"format": "other"}, {"dim": 3}, {"optimizer": {"name": "adam"}}, {"rank": 1}])
def test_a_wrong_header_is_refused(tmp_path, change):
    with pytest.raises(ValueError, match="is damaged"):
        sok.Table.load(with_header(tmp_path / "t.npz", **change), device="cpu")


def test_damage_is_refused_or_harmless(tmp_path):
    good, path = GOLDEN.read_bytes(), tmp_path / "t"
    flipped = [good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :] for at in range(0, len(good), 3)]
    for content in [b"", b"text", good[:-30], *flipped]:
        path.write_bytes(content)
        try:
            weights = sok.Table.load(path, device="cpu").export().weights
        except ValueError as error:
            assert "is damaged" in str(error)
        else:
            assert_array_equal(weights, [[1, 2], [3, 4], [5, 6]])
