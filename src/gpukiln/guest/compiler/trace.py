"""What the processes of one compiler call did, from the notes that tracer.c wrote."""

import os

from ..container_paths import BASE, CUDA_HOME, LOCKED, TOOLCHAIN

READ = "r"
EXAMINED = "s"  # by stat, access or realpath
MISSING = "m"
LISTED = "l"
WRITTEN = "w"  # from its start
UPDATED = "u"
DELETED = "d"
LOADED = "p"  # a shared library
VARIABLE = "v"
STARTED = "e"
START_FAILED = "f"
BEGAN = "b"  # a program that has the tracer
UNSUPPORTED = "x"
COST = "c"  # from the wrapper, for one of nvcc's steps

# Any other program could read its environment, or the machine, in ways that the tracer does not see.
_TRUSTED_PROGRAMS = (f"{TOOLCHAIN}/", f"{CUDA_HOME}/")
_SHELLS = ("/bin/sh", "/usr/bin/sh", f"{BASE}/bin/sh")  # nvcc runs its steps through one
# The C library comes with the image, which is part of the toolchain's digest.
_TRUSTED_LIBRARIES = (*(f"{folder}/" for folder in LOCKED), "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_HAVE_NO_SAY = ("/proc/self/exe", "/dev/null", "/dev/tty")


class Trace:
    """Paths are as the programs spelt them. If `doubt` is set, it says why the call must not be replayed."""

    def __init__(self, notes: bytes | None, scratch: str) -> None:
        self.lookups: dict[str, str] = {}  # path: READ, EXAMINED, MISSING or LISTED
        self.variables: set[str] = set()
        self.programs: list[str] = []
        self.costs: list[str] = []
        self.doubt = ""
        self._written: dict[str, str] = {}  # by absolute path
        self._deleted: set[str] = set()
        self._scratch = scratch
        if notes is None:
            self.doubt = "its trace could not be written"
            return
        self._read(os.fsdecode(notes).split("\0")[:-1])

    @property
    def outputs(self) -> list[str]:
        """The files that the call left behind."""
        return sorted(path for path in self._written.values() if os.path.lexists(path))

    def _read(self, notes: list[str]) -> None:
        programs = [note[1:] for note in notes if note[0] == BEGAN]
        self.programs = [os.path.basename(path) for path in programs]
        for path in programs:
            if path not in _SHELLS and not os.path.normpath(path).startswith(_TRUSTED_PROGRAMS):
                self.doubt = f"it runs {path}, which is not part of the toolchain"
        started = 1 + notes.count(STARTED) - notes.count(START_FAILED)
        if started != len(self.programs):
            self.doubt = "it ran a program that cannot be traced"
        for note in dict.fromkeys(notes):
            kind, text = note[0], note[1:]
            if kind == VARIABLE:
                self.variables.add(text)
            elif kind == COST:
                self.costs.append(text)
            elif kind not in (STARTED, START_FAILED, BEGAN) and not self._is_private(text):
                self._add(kind, text)
        for path in self._deleted - self._written.keys():
            self.doubt = f"it deletes {path}"
        # A program examines or deletes its output before it writes it, and what it finds makes no difference.
        for path in list(self.lookups):
            if os.path.abspath(path) in self._written:
                del self.lookups[path]

    def _is_private(self, path: str) -> bool:
        return path.startswith(self._scratch) or path in _HAVE_NO_SAY

    def _add(self, kind: str, path: str) -> None:
        if kind in (READ, EXAMINED, MISSING, LISTED):
            self._add_lookup(kind, path)
        elif kind == WRITTEN:
            self._add_output(path)
        elif kind == DELETED:
            self._deleted.add(os.path.abspath(path))
        elif kind == UPDATED:
            if os.path.abspath(path) not in self._written:
                self.doubt = f"it changes {path}"
        elif kind == LOADED:
            if not os.path.realpath(path).startswith(_TRUSTED_LIBRARIES):
                self.doubt = f"it loads {path}, which is not part of the toolchain"
        else:
            self.doubt = f"it cannot be followed ({path})"

    def _add_lookup(self, kind: str, path: str) -> None:
        earlier = self.lookups.setdefault(path, kind)
        if MISSING in (earlier, kind) and earlier != kind and os.path.abspath(path) not in self._written:
            self.doubt = f"{path} came or went meanwhile"
        if kind in (READ, LISTED):
            self.lookups[path] = kind

    def _add_output(self, path: str) -> None:
        absolute = os.path.abspath(path)
        if absolute not in self._written:
            for other, kind in self.lookups.items():
                if kind == READ and os.path.abspath(other) == absolute:
                    self.doubt = f"it reads {path} and then writes it"
            self._written[absolute] = path
