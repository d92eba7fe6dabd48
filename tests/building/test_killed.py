"""A run that is killed leaves no container running, no driver, and no secret in dist."""

import json
import os
import signal
import uuid

import pytest

from support.processes import processes_with, wait_until
from support.projects import another_home, engine_for_another_home

STALL = """\
import os, time
if {condition}:
    print("STALLED with", os.environ["TOKEN"], flush=True)
    time.sleep(600)
"""
IN_SDIST = "not os.path.exists('PKG-INFO')"
IN_WHEEL = "os.path.exists('PKG-INFO')"


@pytest.fixture
def alone(built, settings, tmp_path):
    """The project with work folders of its own, as any other run in its home would clear up after it."""
    home = another_home(tmp_path / "home", settings)
    built.env = {"GPUKILN_HOME": str(home), **engine_for_another_home(settings)}
    return built


@pytest.mark.parametrize(
    ("stage", "ending", "env"),
    [
        ("sdist", signal.SIGKILL, {}),
        ("wheel", signal.SIGKILL, {}),
        ("conda", signal.SIGKILL, {}),
        ("wheel", signal.SIGHUP, {}),
        ("wheel", signal.SIGKILL, {"GPUKILN_ENGINE": "none"}),
    ],
)
def test_nothing_of_a_killed_run_goes_on(alone, stage, ending, env, tmp_path):
    token = uuid.uuid4().hex
    if stage == "conda":
        alone.matrix(formats=["conda"])
        alone.write("recipes/build.sh", f"echo STALLED\nTOKEN={token} sleep 600\n")
    else:
        alone.matrix({"pass_env": ["TOKEN"]})
        stall = STALL.format(condition=IN_SDIST if stage == "sdist" else IN_WHEEL)
        alone.edit("tiny/setup.py", "import glob", f"{stall}import glob")
    child = alone.start("build", TOKEN=token, **env)
    log = alone.dist / "logs/tiny-cu129-py312.log"
    wait_until(lambda: child.poll() is not None or (log.exists() and "STALLED" in log.read_text()))
    assert child.poll() is None, child.communicate()

    def left():
        """The stalled script has the token, and the drivers and the engine's clients name the work folder."""
        return processes_with(token) | processes_with(str(tmp_path / "home/work"))

    wait_until(lambda: len(left()) > 2)  # the log may have the word before the script has started to sleep
    os.kill(child.pid, ending)
    child.communicate()
    wait_until(lambda: not left())
    if stage != "conda":
        assert "STALLED with ***\n" in log.read_text()


def test_a_failed_commands_secret_is_in_no_file_of_dist_and_on_no_stream(built):
    failing = f"import os, subprocess\nif {IN_WHEEL}:\n    raise ValueError(['--token', os.environ['TOKEN']])\n"
    built.edit("tiny/setup.py", "import glob", f"{failing}import glob")
    built.matrix({"pass_env": ["TOKEN", "FAST"]})
    child = built.start("build", TOKEN="first-half\nit's second-half", FAST="1", GITHUB_ACTIONS="true")
    out, err = child.communicate()
    assert json.loads(out)["cells"][0]["message"] == """ValueError: ['--token', "***"]"""
    assert "-half" not in out + err
    assert [path for path in built.dist.rglob("*") if path.is_file() and b"-half" in path.read_bytes()] == []
