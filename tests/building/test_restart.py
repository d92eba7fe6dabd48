"""The embedded Podman still runs after a restart of a machine that keeps its /tmp."""

import tomllib
import uuid
from pathlib import Path

from gpukiln.core import files
from support.namespaces import needs_containers
from support.projects import another_home


@needs_containers
def test_a_build_runs_with_the_sockets_folder_of_an_earlier_boot(built, settings, tmp_path):
    home = another_home(tmp_path / "home", settings)
    built.env = {"GPUKILN_HOME": str(home), "GPUKILN_ENGINE": "embedded"}
    built.write("tiny/tiny/before.py", "")
    assert built.build().statuses == {"built"}

    (containers_conf,) = home.glob("podman/*/containers.conf")
    podman_tmp = Path(tomllib.loads(containers_conf.read_text())["engine"]["tmp_dir"])
    alive = podman_tmp / "alive"
    assert alive.read_text() == Path("/proc/sys/kernel/random/boot_id").read_text()
    alive.write_text(f"{uuid.uuid4()}\n")

    built.write("tiny/tiny/after.py", "")
    assert built.build().statuses == {"built"}
    files.remove(podman_tmp.parent)
