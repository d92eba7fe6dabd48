"""What this machine lets a test do with namespaces, and a way to take that away from one command."""

import os
import subprocess

import pytest

ARE_ALLOWED = subprocess.run("unshare --map-root-user --mount true", shell=True, capture_output=True).returncode == 0
BUILDS_ARE_CONTAINED = ARE_ALLOWED and os.environ.get("GPUKILN_ENGINE") != "none"

needs_namespaces = pytest.mark.skipif(not ARE_ALLOWED, reason="user namespaces are denied on this machine")
needs_containers = pytest.mark.skipif(
    not BUILDS_ARE_CONTAINED,
    reason="it is about containers, and user namespaces are denied or GPUKILN_ENGINE is none",
)


def as_user_without_namespaces():
    """The words to put before a command. The limit is a private namespace's, and the user takes its last one."""
    if not ARE_ALLOWED:
        return []
    script = 'echo 1 >/proc/sys/user/max_user_namespaces && exec unshare --map-user=1000 --map-group=1000 "$@"'
    return ["unshare", "--map-root-user", "sh", "-c", script, "sh"]
