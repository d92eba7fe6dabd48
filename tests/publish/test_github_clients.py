"""Real installers against a folder for Pages, whose links lead to releases on other servers."""

import json
import re
import subprocess
from dataclasses import replace
from html import unescape
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

from gpukiln.model import manifest
from support.artifacts import Spec
from support.servers import http_server

pytestmark = pytest.mark.heavy

WHEELS = [Spec("sok", nccl="static", requires=("demo",)), Spec("sok", cuda="13.0", nccl="shared"), Spec("demo")]
MACHINE = ["--sm", "90", "--driver", "550", "--python", "3.12", "--torch", "none"]
PYTHON = Spec("python", format="conda", version="3.12.0", abi="cpython", pythons=("3.12",))
SOK = Spec("sok", format="conda", abi="abi3", requires=("python",), payload="old")


@pytest.fixture
def site(pages):
    """The address of the folder, below the top of its server as a project's Pages are."""
    with http_server(pages.parent) as server:
        (pages.parent / "demo").symlink_to(pages)
        yield f"{server.url}/demo"


@pytest.mark.parametrize("client", ["pip", "uv"])
@pytest.mark.parametrize("renames_plus", [False, True], ids=["plus kept", "plus renamed"])
def test_wheels_install_from_the_index_and_by_picks_line(hub, site, to_github, kiln, install, client, renames_plus):
    hub.renames_plus = renames_plus
    assert to_github(*WHEELS, Spec("epoch", version="1!2.0")).status == 0
    installed = install(client, f"{site}/simple/cu129-ncclstatic", "sok", "epoch")
    assert "'cu129-ncclstatic'" in installed["sok"]
    assert installed.keys() == {"sok", "demo", "epoch"}
    assert (("GET", "content") in hub.requests) != renames_plus

    pins = kiln("pick", "sok", "--from", site, *MACHINE).document["command"].split("'")[1::2]
    assert install(client, f"{site}/nothing", *pins).keys() == {"sok", "demo"}


def test_pick_reads_the_folder_too(hub, pages, to_github, kiln):
    to_github(*WHEELS)
    picked = kiln("pick", "sok", "--from", pages, *MACHINE).document
    assert picked["choice"].startswith(f"{hub.urls['web']}/acme/demo/releases/download/gpukiln-sok-1.0/")
    assert picked["command"].count(hub.urls["web"]) == 2


@pytest.mark.parametrize("page", ["index.html", "report.html"])
def test_the_pages_links_and_install_lines_lead_to_the_files(pages, site, to_github, kiln, page):
    to_github(*WHEELS, SOK, Spec("epoch", version="1!2.0"))
    kiln("report", "--from", pages)
    text = (pages / page).read_text()
    sizes = []
    for link in re.findall(r'<td><a href="(.*?)"', text):
        with urlopen(urljoin(f"{site}/", unescape(link))) as answer:
            sizes.append(len(answer.read()))
    artifacts = manifest.read(pages).artifacts
    assert sorted(sizes) == sorted(artifact.size for artifact in artifacts)
    assert all(
        f"@ {each.url}#sha256={each.sha256}" in text for each in artifacts if each.url and each.format == "wheel"
    )


@pytest.mark.parametrize("client", ["conda", "conda --solver=classic", "micromamba", "pixi"])
@pytest.mark.parametrize("version", ["1.1+g12", "1!1.1"])
def test_the_channel_installs_by_name(tmp_path, hub, site, to_github, conda_tool, client, version):
    """The channel has moved on from an immutable release: to the next one or, with an epoch, into the folder."""
    hub.immutable_releases = True
    to_github(PYTHON, SOK)
    to_github(replace(SOK, version=version, payload="new"))
    hub.requests.clear()
    name, *options = client.split()
    channel = f"{site}/conda"
    unwanted = ["add_pip_as_python_dependency: false", "number_channel_notices: 0", "register_envs: false"]
    (tmp_path / ".condarc").write_text("\n".join(["pkgs_dirs: [~/pkgs]", *unwanted]))
    prefix = tmp_path / ".pixi/envs/default"
    if name == "pixi":
        workspace = f'[workspace]\nchannels = ["{channel}"]\nplatforms = ["linux-64"]\n[dependencies]\nsok = "*"\n'
        (tmp_path / "pixi.toml").write_text(workspace)
        arguments = ["install"]
    else:
        arguments = ["create", "--yes", "--prefix", prefix, "--override-channels", "-c", channel, *options, "sok"]
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    command = [conda_tool(name) / "bin" / name, *arguments]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "new" in (prefix / "lib/python3.12/site-packages/sok/__init__.py").read_text()
    [record] = prefix.glob("conda-meta/sok-*.json")
    assert json.loads(record.read_text())["version"] == version
    assert (("GET", "content") in hub.requests) == ("!" not in version)
