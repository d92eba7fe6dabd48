"""cibuildwheel, with one call of the container engine for a build where it would make eight."""

import gc

gc.disable()

import io
import os
import re
import shlex
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, Self

from cibuildwheel.__main__ import main
from cibuildwheel.oci_container import OCIContainer
from cibuildwheel.platforms import linux

from . import patches
from .forks import serve

_READ_BYTES = 64 * 1024
_FOOTER_BYTES = 40  # a mark, a status and a newline


class Container(OCIContainer):
    """gpukiln has already tried the engine and the image, and files can travel through a folder that is mounted."""

    def __enter__(self) -> Self:
        options = ["--rm", "--interactive", "--env=CIBUILDWHEEL", *self.engine.create_args]
        first_process = shlex.split(os.environ["GPUKILN_FIRST_PROCESS"])
        command = [self.engine.name, "run", *options, self.image, *first_process, "/bin/bash"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.bash_stdin, self.bash_stdout = self.process.stdin, self.process.stdout
        self.call(["mkdir", "-p", self.cwd or "/"], cwd="/")
        return self

    def __exit__(self, *exception: Any) -> None:
        with suppress(BrokenPipeError):  # the container has ended
            self.call(["bash", f"{os.environ['GPUKILN_MOUNTED_AT']}/leave_tree.sh"], cwd="/")
        super().__exit__(*exception)

    def _remove_container(self) -> None:
        """The engine does, for --rm."""

    def call(
        self,
        args: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str] | None = None,
        capture_output: bool = False,
        cwd: str | os.PathLike[str] | None = None,
    ) -> str:
        """Run a command in the container's shell. cibuildwheel's own method holds each line, however long, in memory.

        What is not captured comes as one stream, as an engine could mix two in the middle of a secret.
        """
        words = [os.fspath(arg) for arg in args]
        if words[:3] == ["python", "-m", "build"]:
            words[:3] = shlex.split(os.environ["GPUKILN_FRONTEND"])
        print(f"    + {shlex.join(words)}")
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        command = shlex.join(["env", *variables, *words]) + " </dev/null"
        if not capture_output:
            command += " 2>&1"
        folder = shlex.quote(os.fspath(cwd or self.cwd or "/"))
        mark = uuid.uuid4().hex
        self.bash_stdin.write(os.fsencode(f"(cd {folder} && {command}); echo {mark} $?\n"))
        self.bash_stdin.flush()

        captured = io.BytesIO()
        status = _copy_until(mark, self.bash_stdout, captured if capture_output else sys.stdout.buffer)
        output = os.fsdecode(captured.getvalue())
        if status:
            raise subprocess.CalledProcessError(status, args, output)
        return output

    def copy_into(self, from_path: Path, to_path: PurePath) -> None:
        if from_path.is_dir():  # the only file is a list of certificates, and a build has no network
            self.call(["cp", "-R", "--preserve=mode,timestamps", f"{_mounted(from_path)}/.", to_path])

    def copy_out(self, from_path: PurePath, to_path: Path) -> None:
        self.call(["cp", "-R", f"{from_path}/.", _mounted(to_path)])

    def glob(self, path: PurePosixPath, pattern: str) -> list[PurePosixPath]:
        listed = self.call(["find", path, "-maxdepth", "1", "-name", pattern], capture_output=True)
        return [PurePosixPath(line) for line in listed.splitlines()]

    def get_environment(self) -> dict[str, str]:
        listed = self.call(["env", "-0"], capture_output=True).split("\0")[:-1]
        return dict(entry.split("=", 1) for entry in listed)


def _copy_until(mark: str, source: IO[bytes], target: IO[bytes]) -> int:
    """Copy a command's output up to the footer that starts with `mark`, and return the exit status in that footer."""
    footer = re.compile(rf"{mark} (\d+)\n".encode())
    pending = b""
    while data := os.read(source.fileno(), _READ_BYTES):
        pending += data
        if match := footer.search(pending):
            target.write(pending[: match.start()])
            return int(match[1])
        not_footer = max(pending.rfind(b"\n") + 1, len(pending) - _FOOTER_BYTES)
        target.write(pending[:not_footer])
        pending = pending[not_footer:]
    target.write(pending)
    sys.exit("error: the container ended before its build did")


def _mounted(path: Path) -> str:
    """The container's name for a folder beside the project."""
    return f"{os.environ['GPUKILN_MOUNTED_AT']}/{path.name}"


if __name__ == "__main__":
    patches.replace_class(linux, Container)
    serve(main)
