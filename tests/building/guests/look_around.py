"""Run in a build's environment. It prints, as JSON, what becomes of the things that build scripts do with paths."""

import ctypes
import errno
import getpass
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path


def shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout


def program(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return name


def scripts():
    inner = program("/tmp/inner", '#!/bin/sh -e\necho "$0" "$#" "$@" | cut -c-60\n')
    outer = program("/tmp/outer", f"#! {inner}  two words \n")
    return subprocess.check_output([outer, *["x"] * 20000], text=True)


def links():
    os.symlink("/usr/local/cuda/include", "/tmp/headers")
    return [os.readlink("/tmp/headers"), os.path.realpath("/tmp/headers/../lib"), os.path.isdir("/tmp/headers/../lib")]


def loop():
    os.symlink("/tmp/loop", "/tmp/loop")
    os.stat("/tmp/loop")


def by_descriptor():
    folder = os.open("/usr/local/cuda", os.O_RDONLY)
    return [os.readlink(f"/proc/self/fd/{folder}"), os.access("include/cuda.h", os.R_OK, dir_fd=folder)]


def execve_in_thread():
    code = "import os, threading; threading.Thread(target=os.execv, args=['/bin/sh', ['sh', '-c', 'echo $0']]).start()"
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def threads():
    names = [f"/tmp/thread-{number}" for number in range(16)]
    wrong = []

    def work(name):
        Path(name).write_text(name)
        wrong.extend(name for _ in range(100) if Path(name).read_text() != name)

    workers = [threading.Thread(target=work, args=[name]) for name in names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return wrong


def interrupted_open():
    """The kernel repeats an open that a signal has interrupted."""
    os.mkfifo("/tmp/fifo")
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.siginterrupt(signal.SIGUSR1, False)
    subprocess.Popen(["bash", "-c", f"sleep 0.2; kill -USR1 {os.getpid()}; sleep 0.1; echo through >/tmp/fifo"])
    return Path("/tmp/fifo").read_text()


def stopped_and_continued():
    child = subprocess.Popen(["bash", "-c", "kill -STOP $$; touch /tmp/continued"])
    os.waitpid(child.pid, os.WUNTRACED)
    time.sleep(0.1)
    before = os.path.exists("/tmp/continued")
    child.send_signal(signal.SIGCONT)
    return [before, child.wait(), os.path.exists("/tmp/continued")]


def socket_file():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(os.getcwd)


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.sendall(b"hello")
        return server.accept()[0].recv(5).decode()


def static_program():
    source = 'int main() { return puts(fopen("/usr/local/cuda/include/cuda.h", "r") ? "found" : "lost"); }'
    return shell(f"echo '{source}' | gcc -include stdio.h -x c -static - -o /tmp/static && /tmp/static")


def c_library():
    version = ctypes.CDLL(None).gnu_get_libc_version
    version.restype = ctypes.c_char_p
    return version().decode()


LOOKS = {
    "host's header": lambda: os.stat("/usr/include/stdio.h"),
    "host's file": lambda: os.stat(sys.argv[1]),
    "host's file, from above": lambda: os.stat("/opt/kiln/base" + "/.." * 20 + sys.argv[1]),
    "host's file, through proc": lambda: os.stat("/proc/self/root" + sys.argv[1]),
    "host's port": lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2]))).close(),
    "writing a toolchain": lambda: Path("/usr/local/cuda/include/cuda.h").write_text(""),
    "adding to a toolchain": lambda: os.mkdir("/opt/kiln/base/new"),
    "linking to a toolchain": lambda: os.link("/opt/kiln/base/bin/bash", "/tmp/bash"),
    "writing the image": lambda: shell(
        "mkdir -p /usr/local/lib && echo kept >/usr/local/lib/a && cat /usr/local/lib/a"
    ),
    "a file as a folder": lambda: os.stat("/etc/passwd/../group"),
    "removing dot": lambda: os.rmdir("/tmp/."),
    "not a program": lambda: subprocess.run(["/etc/hosts"]),
    "no interpreter": lambda: subprocess.run([program("/tmp/lost", "#!/usr/bin/lost\n")]),
    "folder": lambda: shell("cd -P /usr/local/cuda/lib64; pwd -P; cd ../../../../../..; /bin/pwd"),
    "own program": lambda: os.readlink("/proc/self/exe"),
    "names": lambda: [socket.gethostname(), getpass.getuser(), shell("umask")],
    "streams": lambda: shell("echo piped | cat /dev/stdin <(echo substituted) 2>/dev/null"),
    "scripts": scripts,
    "links": links,
    "loop": loop,
    "by descriptor": by_descriptor,
    "execve in a thread": execve_in_thread,
    "threads": threads,
    "interrupted open": interrupted_open,
    "stopped and continued": stopped_and_continued,
    "socket file": socket_file,
    "loopback": loopback,
    "static program": static_program,
    "C library": c_library,
}


def outcome(look):
    try:
        return look()
    except OSError as error:
        return errno.errorcode[error.errno]


if __name__ == "__main__":
    print(json.dumps({name: outcome(look) for name, look in LOOKS.items()}))
