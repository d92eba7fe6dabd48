"""The page in a real browser."""

import io
import itertools
import json
import shlex
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from urllib.parse import urlencode

import pytest
from packaging.requirements import Requirement

from gpukiln import cli
from gpukiln.dist import fit, install_lines
from gpukiln.host.pick import Catalogue
from gpukiln.model import facts, gpu_models, manifest
from gpukiln.model.manifest import CellRun, Finding, Manifest
from support.artifacts import Spec, make_dist, save
from support.servers import http_server

PYTHONS = ("3.11", "3.12", "3.14t")
HOSTILE = "</script></pre><img src=x onerror=alert(1)>\"'{{ 7 * 7 }} é"

ANSWER_EACH = """(machines) => JSON.stringify(JSON.parse(machines).map((machine) => {
  const form = document.forms[0];
  for (const [name, value] of Object.entries(machine)) form.elements[name].value = value;
  form.elements.driver.dispatchEvent(new Event("input", { bubbles: true }));
  return ["command", "entries", "index"].map((id) => document.getElementById(id).textContent);
}))"""


def answers_to(page, machines):
    """The command, the entries and the index for each. A browser lets the address change only so often."""
    page.evaluate("history.pushState = history.replaceState = () => {}")
    return [tuple(texts) for texts in json.loads(page.evaluate(ANSWER_EACH, json.dumps(machines)))]


def kiln(*args):
    with redirect_stdout(io.StringIO()) as output:
        assert cli.main(list(map(str, args))) == 0
    return output.getvalue()


def report(dist):
    kiln("report", "--from", dist)
    return (dist / "report.html").as_uri()


def rows(page, section):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"#{section} tbody tr").evaluate_all(cells)


def every_rule(dist):
    """A history in which each of pick's objections and merits decides for some machine. The first four never win."""
    sok = Spec("sok", abi="cpython", pythons=("3.12",), nccl="shared", requires=("core; python_version > '3.11'",))
    gear = Spec("gear", abi="abi3", pythons=("3.11", "3.12"), sass=("75", "90a", "100f"), ptx=(), requires=("torch",))
    specs = [
        replace(sok, version="9.0", payload="yanked"),
        replace(sok, version="8.0", payload="fails its audit"),
        replace(sok, version="1.10", sass=("80",), ptx=("80",)),
        replace(sok, version="1.10", sass=("80", "90"), nccl="static"),
        replace(sok, version="1.10", sass=("80", "120"), ptx=("120",), cuda="13.0"),
        replace(sok, version="1.9", sass=("70", "75", "80", "90", "100")),
        replace(sok, version="1.9", sass=("70",), ptx=(), build_number=2),
        replace(sok, version="2.0rc1", sass=("60", "70")),
        replace(sok, pythons=("3.11",)),
        replace(sok, pythons=("3.14t",), cuda="12.4"),
        *(replace(gear, torch=torch, cuda=cuda) for torch in ("2.9", "2.10") for cuda in ("12.9", "13.0")),
        *(Spec("core", cuda=cuda, pythons=("3.11",), sass=(), ptx=()) for cuda in ("12.9", "13.0")),
    ]
    outdone = [replace(specs[2], version=version) for version in ("1.2", "3.0.dev1")]
    packages = [replace(spec, format="conda") for spec in specs[2:]]
    yanked, unsound, *rest = make_dist(dist, *specs[:2], *outdone, *specs[2:], *packages).artifacts
    unsound = replace(unsound, audit=replace(unsound.audit, ok=False))
    return save(dist, Manifest((replace(yanked, yanked=""), unsound, *rest)))


def test_the_selector_agrees_with_pick_on_every_machine(tmp_path, visit, settings):
    listing = every_rule(tmp_path)
    names = ("package", "installer", "gpu", "driver", "python", "torch")
    gpus = [f"SM {sm}" for sm in (*facts.CHIPS, 130)]
    drivers = ("", "470", "525.60.12", "525.60.13", "550.54", "575", "575.9", "580.95.05", "1000")
    torches = ("", "2.9/12", "2.9/13")
    machines = [
        *itertools.product(("sok", "gear"), ("pip", "conda"), gpus, drivers, PYTHONS, torches),
        *itertools.product(("sok", "gear"), ("uv", "micromamba", "pixi"), gpus, ("", "580"), ("3.12",), torches),
    ]
    shown = answers_to(visit(report(tmp_path)), [dict(zip(names, machine, strict=True)) for machine in machines])

    source = Catalogue.open(str(tmp_path), settings)
    writer = install_lines.Writer(source.url, settings.environ)
    readers = {installer: cache(source.reader(installer).of) for installer in install_lines.INSTALLERS}
    chosen = set()
    for machine, texts in zip(machines, shown, strict=True):
        package, installer, gpu, driver, python, torch = machine
        sm = int(gpu.removeprefix("SM "))
        release, _, major = torch.partition("/")
        host = fit.Host((sm,), driver or None, python, torch=release or None, torch_cuda=int(major or 0) or None)
        host = replace(host, installer=installer, platform=gpu_models.platform_of(sm) or host.platform)
        needs = partial(readers[installer], python=python)
        choice = fit.decide(source.candidates(Requirement(package), installer), host, needs).choice
        lines = choice and writer.lines(needs(choice), host)
        assert texts == ((lines.command, lines.entries, lines.index) if lines else ("", "", "")), machine
        chosen.add(choice)
    assert chosen == {None, *(artifact for artifact in listing.artifacts[4:] if artifact.package != "core")}
    for sign in (" @ ", "'torch<", "[[tool.uv.index]]", "[system-requirements]"):
        assert any(sign in "".join(texts) for texts in shown), sign


def test_kernels_that_are_compiled_at_run_time_are_shown_as_such(tmp_path, visit):
    listing = make_dist(tmp_path, *(Spec(cuda=cuda, sass=(), ptx=(), tested=False) for cuda in ("12.9", "13.0")))
    artifacts = [replace(each, audit=replace(each.audit, kernels="runtime")) for each in listing.artifacts]
    save(tmp_path, replace(listing, artifacts=tuple(artifacts)))
    page = visit(report(tmp_path))
    *on_x86, on_arm_alone = rows(page, "coverage")[0][2:-1]
    assert (set(on_x86), on_arm_alone) == ({"◇"}, "·")
    shown = answers_to(page, [{"gpu": gpu, "driver": "580"} for gpu in ("V100", "H100")])
    assert ["/cu130/" in command for command, *_ in shown] == [False, True]
    assert page.inner_text("#why").startswith("It compiles its kernels at run time, on driver 580.65.06 or later")


def test_a_visitor_to_a_published_site_gets_picks_line(tmp_path, visit):
    make_dist(tmp_path / "dist", Spec("sok", requires=("core",)), Spec("sok", cuda="13.0"), Spec("core"))
    kiln("publish", "--from", tmp_path / "dist", "--to", tmp_path / "www/wheels")
    with http_server(tmp_path / "www") as server:
        page = visit(f"{server.url}/wheels")
        page.get_by_label("Package").select_option("sok")
        page.get_by_label("GPU", exact=True).fill("RTX 5090")
        answers = {}
        for driver in ("r550", "550", " 575.57.08 "):
            page.get_by_role("combobox", name="Driver").fill(driver)
            said = [page.inner_text("#why"), *page.locator("#notes li").all_inner_texts()]
            answers[driver] = (" ".join(said).strip(), page.is_visible("#command"))
        machine = ["--sm", "120", "--driver", "575.57.08", "--python", "3.11", "--torch", "none"]
        picked = kiln("pick", "sok", "--from", f"{server.url}/wheels", "--quiet", *machine).strip()
        assert page.inner_text("#command") == picked
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.locator("#copy").click()
        page.get_by_role("button", name="Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == picked
    assert answers == {
        "r550": ("Write it as 580 or 550.54.14; nvidia-smi shows it.", False),
        "550": (
            "CUDA 12.9: it has only PTX for SM 120, which needs driver 575.51.03 or later, not 550. "
            "CUDA 13.0: it has only PTX for SM 120, which needs driver 580.65.06 or later, not 550.",
            False,
        ),
        " 575.57.08 ": ("The driver compiles its PTX on first use, on driver 575.51.03 or later.", True),
    }


@pytest.mark.parametrize("url", [None, "https://example.org/it's here"])
def test_a_page_written_elsewhere_still_points_at_the_files(tmp_path, visit, url):
    [wheel] = make_dist(tmp_path / "a dist#1", Spec()).artifacts
    kiln("report", "--from", tmp_path / "a dist#1", "--out", tmp_path / "b/page.html", *(["--url", url] if url else []))
    page = visit((tmp_path / "b/page.html").as_uri() + "?gpu=H100")
    root = url.replace(" ", "%20") if url else (tmp_path / "a dist#1").as_uri()
    address = f"{root}/{wheel.path.replace('+', '%2B')}"
    assert shlex.split(page.inner_text("#command")) == ["pip", "install", f"demo @ {address}#sha256={wheel.sha256}"]
    assert page.locator("#files a").evaluate("link => link.href") == address


def test_the_sections_show_the_manifest(tmp_path, visit):
    sok = Spec("sok", abi="cpython", nccl="shared", sass=("80", "90"), ptx=("90",))
    specs = [Spec(sass=("70",), ptx=(), tested=False), *(replace(sok, pythons=(python,)) for python in ("3.9", "3.10"))]
    listing = make_dist(tmp_path, *specs)
    failed = CellRun("sok-cu130-py310-ncclshared", "failed", started=1.8e9, seconds=10)
    save(tmp_path, replace(listing, cells=(*listing.cells, failed, CellRun("demo-cu130-py3", "cached"))))
    page = visit(report(tmp_path))

    assert rows(page, "matrix") == [["demo", "✓ 10s", "cached"], ["sok shared NCCL", "✓ 10s", "✓ 10s", "·", "failed"]]
    columns = [text.split()[0] for text in page.locator("#coverage th[title]").all_inner_texts()]
    demo, both = (dict(zip(columns, row[2:], strict=False)) for row in rows(page, "coverage"))
    assert [demo[sm] for sm in ("70", "75", "80")] == ["●", "●", "·"]
    assert [both[sm] for sm in ("75", "86", "90", "120")] == ["·", "●", "✓", "○"]
    assert [row[1:-1] for row in rows(page, "sizes")] == [
        ["70 kB", "·", "·", "·", "70 kB"],
        ["·", "80 kB", "90 kB", "9.0 kB", "179 kB"],
    ]
    bars = page.locator(".bar").evaluate_all("bars => bars.map(bar => [bar.style.left, bar.style.width])")
    assert bars == [[f"{left}%", "25%"] for left in (0, 25, 50, 75)]
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_names_and_logs_stay_text(tmp_path, visit):
    [wheel] = make_dist(tmp_path, Spec()).artifacts
    (tmp_path / "logs/bad.log").write_bytes(b"an early line\n" * 9000 + f"\x1b[31m{HOSTILE}\x1b[0m".encode() + b"\xff")
    run = replace(wheel.tests[0], status="failed", gpu=HOSTILE, reason=HOSTILE, log="logs/bad.log")
    audit = replace(wheel.audit, findings=(Finding("no-ptx", "warning", "f", HOSTILE, waived=HOSTILE),))
    odd = replace(wheel, name=HOSTILE, package=HOSTILE, audit=audit)
    cell = CellRun(HOSTILE, "failed", 1, 1, ((HOSTILE, 1),), "logs/bad.log", HOSTILE, HOSTILE)
    manifest.write(tmp_path, Manifest((odd, replace(wheel, cell="other", yanked=HOSTILE, tests=(run,))), (cell,)))
    page = visit(report(tmp_path) + "?" + urlencode({"gpu": f"{HOSTILE} (SM 90)", "filter": ""}))

    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert shlex.split(page.inner_text("#command"))[2].startswith(f"{HOSTILE} @ file://")
    page.locator("#failures summary").first.click()
    page.locator("#files summary").click()
    log = page.locator(".log").first.inner_text()
    assert log.startswith("…\nan early line\n")
    assert log.endswith(f"{HOSTILE}\ufffd")
    assert page.inner_text("#files").count(HOSTILE) == 4


def test_an_empty_manifest_gives_a_page(tmp_path, visit):
    make_dist(tmp_path)
    assert visit(report(tmp_path)).inner_text("h1") == "Nothing built"
