"""However a matrix is typed or saved, the plan is the same."""

import codecs

import pytest

from gpukiln.matrix import load

CLEAN = 'cuda: ["12.9"]\nsm: [80, 90+ptx]\npython: ["3.10", "3.12"]\npackages:\n  demo:\n    path: demo\n'
SAME = {
    "bare versions": CLEAN.replace('"', ""),
    "a scalar for a list": CLEAN.replace('["12.9"]', "12.9"),
    "a block list": CLEAN.replace('["3.10", "3.12"]', "\n- 3.12\n- 3.10\n- 3.10"),
    "pythons in one string": CLEAN.replace('["3.10", "3.12"]', "3.10, 3.12"),
    "python tags": CLEAN.replace('["3.10", "3.12"]', "[cp310, py312]"),
    "dotted SMs": CLEAN.replace("80, 90+ptx", "8.0, 9.0+PTX"),
    "SMs in one string": CLEAN.replace("[80, 90+ptx]", '"9.0+PTX;8.0;sm_80"'),
    "SMs with spaces": CLEAN.replace("[80, 90+ptx]", "SM_80 90 + PTX, 90"),
    "SMs by major": CLEAN.replace("[80, 90+ptx]", '{12: [80, 90+ptx], "13": [75]}'),
    "a release over its major": CLEAN.replace("[80, 90+ptx]", "{12.9: [80, 90+ptx], 12: [70]}"),
    "a Windows path": CLEAN.replace("path: demo", "path: .\\demo\\"),
    "upper-case words": CLEAN + "formats: [Conda, WHEEL]\n",
    "empty optional keys": CLEAN + "exclude:\nrunners: []\nnccl: ~\n",
    "document marks": f"%YAML 1.2\n---\nschema: 1\n{CLEAN}...\n---\n",
    "anchors": "x-old: &old [3.10]\nx-a: &a {path: demo, abi: cpython}\nx-b: &b {abi: none}\n"
    + CLEAN.replace('"3.10"', "*old").replace("path: demo", "<<: [*a, *b]"),
    "a key over its merge": CLEAN.replace("path: demo", "path: demo\n    <<: {path: elsewhere}"),
    "Notepad": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "converted twice": CLEAN.replace("\n", "\r\r\n"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "little-endian UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-32 without a mark": CLEAN.encode("utf-32-le"),
    "two marks": 2 * codecs.BOM_UTF8 + CLEAN.encode(),
    "Ctrl-Z at the end": CLEAN + "\x1a",
    "NULs at the end": CLEAN + "\0\0\0",
    "carriage returns alone": CLEAN.replace("\n", "\r"),
    "a comment in Windows-1252": f"# für Zoë\n{CLEAN}".encode("cp1252"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_clean_matrix(write, content):
    assert load(write(content)) == load(write(CLEAN))


def test_windows_1252_keeps_its_accents(write, tmp_path):
    (tmp_path / "démo").mkdir()
    content = CLEAN.replace("path: demo", "path: démo\n    env: {AUTHOR: Zoë €}")
    cell = load(write(content.encode("cp1252"))).cells[0]
    assert (cell.package.path.name, cell.env) == ("démo", (("AUTHOR", "Zoë €"),))


def test_the_clean_plan(write, plan):
    shared = {"package": "demo", "cuda": "12.9", "nccl": "none", "sm": ["80", "90"], "ptx": ["90"]}
    shared["platform"] = "linux-x86_64"
    cells = [
        {"id": "demo-cu129-py310", "pythons": ["3.10"], "formats": ["wheel", "conda"], **shared},
        {"id": "demo-cu129-py312", "pythons": ["3.12"], "formats": ["wheel", "conda"], **shared},
    ]
    assert plan(write(CLEAN), "--json") == (0, {"cells": cells, "excluded": []}, "")


def test_sms_are_sorted_by_number(matrix, plan):
    cell = plan(matrix(sm="[120+ptx, 90a, 100f, 90, 75]"), "--json")[1]["cells"][0]
    assert (cell["sm"], cell["ptx"]) == (["75", "90", "90a", "100f", "120"], ["120"])


def test_paths_are_absolute_and_relative_to_the_matrix(tmp_path, monkeypatch):
    project = tmp_path / "mein Ordner (ä)" / "demo"
    project.mkdir(parents=True)
    (project.parent / "matrix.yaml").write_text(CLEAN)
    monkeypatch.chdir(tmp_path)
    loaded = load(project.parent.relative_to(tmp_path) / "matrix.yaml")
    assert (loaded.root, loaded.cells[0].package.path) == (project.parent, project)
