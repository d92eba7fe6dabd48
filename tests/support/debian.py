"""Whether Debian's archive of static NCCL is within reach. Ubuntu, as on GitHub's runners, has no Debian mirror."""

import os

import pytest

from gpukiln.core.errors import KilnError
from gpukiln.core.settings import Settings
from gpukiln.toolchain import nccl_apt


def _mirror():
    try:
        return nccl_apt._mirror(Settings.from_environ(os.environ))
    except KilnError:
        return ""


needs_debian = pytest.mark.skipif(not _mirror(), reason="static NCCL needs a Debian mirror; set GPUKILN_DEBIAN_MIRROR")
