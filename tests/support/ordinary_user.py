"""Running a command as a user who is not root, from tests that are. No account is made, and no permission changed.

usage: ordinary_user.py ID NEEDED_FOLDERS COMMAND...

A folder that is needed may lie in one that only root can enter. So the command gets a mount namespace, in which such a
folder is replaced by an open one that holds only what is needed.
"""

import ctypes
import os
import stat
import subprocess
import sys
from pathlib import Path

_NEW_MOUNT_NAMESPACE = 0x20000


def launcher(number, *needed):
    """The start of a command that then runs with this user and group id, and can reach the `needed` folders."""
    folders = [*needed, sys.prefix, sys.base_prefix, Path(__file__).parents[2]]
    python = Path(sys.executable)
    while python.is_symlink():  # each link on the way to the real one may lie elsewhere
        python = python.parent / python.readlink()
        folders.append(python.parent)
    return [sys.executable, "-I", __file__, str(number), os.pathsep.join(map(str, folders))]


def main(number, needed, *command):
    assert ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE) == 0
    subprocess.check_call(["mount", "--make-rprivate", "/"])
    folders = sorted({Path(name).resolve() for name in needed.split(os.pathsep)})
    opened = {folder: os.open(folder, os.O_PATH) for folder in folders}
    for folder, descriptor in opened.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                subprocess.check_call(["mount", "-t", "tmpfs", "-o", "mode=755", "none", parent])
        if not folder.exists():
            folder.mkdir(parents=True)
            bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{descriptor}", folder]
            subprocess.check_call(bind, pass_fds=[descriptor])
    os.setgroups([])
    os.setgid(int(number))
    os.setuid(int(number))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
