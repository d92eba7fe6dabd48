"""One run of a program, and the key that its recordings are kept under."""

import hashlib
import os

from . import arguments
from .arguments import Option, having, words_of
from .cell import CellSettings, in_cmake_check

# The C library, its loader and the shell read these without a call that the tracer sees.
_ALWAYS_READ = ("LD_", "LANG", "LC_", "TZ", "GLIBC_", "GCONV_", "LOCPATH", "NLSPATH", "BASH_FUNC_", "SHELLOPTS")
# The wrapper sets TMPDIR. The toolchain leads PATH, and a call that runs any other program is never replayed.
# MAKEFLAGS only tells the linker how many jobs to start.
_HAVE_NO_SAY = ("TMPDIR", "PATH", "MAKEFLAGS")
_CMAKES_RANDOM_NAMES = {"TryCompile-": 6, "cmTC_": 5}  # how each starts, and how many random characters follow


def digest(value: object) -> str:
    """Of bytes, or of texts, numbers and lists of them."""
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()


def seed_of(value: object) -> int:
    return int(digest(value), 16) % (1 << 30)


class Call:
    """`folders`, `output` and `macros` are left out of the key. substitution.py says when they may differ."""

    def __init__(
        self, cell: CellSettings, program: str, options: list[Option], env: dict[str, str], *, is_step: bool = False
    ) -> None:
        self.cell = cell
        self.program = program
        self.options = options
        self.words = words_of(options)
        self.env = env
        self.is_nvcc = program.endswith("/nvcc")
        self.wanted_slots = 1 if having(options, "") else 0  # with no input, it only answers a question
        self.covered: set[str] = set()  # files whose content is part of the key, and need not be checked
        self.label = ""  # how a report names it, if not by its output
        self.is_step = is_step  # of nvcc's. The working folder is then no part of the key, unless a result names it
        self.is_kept = True
        self.source = _source(options)
        self._random_names = _random_names([os.getcwd(), *self.words])

        self.folders: list[str] = []  # the include path
        self.output = ""
        self.macros: list[str] = []
        self.fixed_words = self._take_apart()
        variables = sorted(pair for pair in env.items() if pair[0].startswith(_ALWAYS_READ))
        folder = "" if is_step else os.getcwd()
        given = [cell.toolchain, program, folder, variables, env["SOURCE_DATE_EPOCH"], self.fixed_words]
        self.key = digest(self.steady(ascii(given)))[:32]
        self.exact_key = digest(self.steady(ascii([self.key, self.words])))[:32]
        self.seed = seed_of(self.key)  # for the process id and the random numbers that the compilers see

    def variable(self, name: str) -> str:
        """A digest of the variable's value, which may be a secret; empty if it is not set or has no say."""
        if name not in self.env or name in _HAVE_NO_SAY:
            return ""
        return digest(self.steady(self.env[name]))

    def steady(self, text: str) -> str:
        """`text` without the random names that CMake gives to each of its checks, which have no say in the result."""
        for name, placeholder in self._random_names.items():
            text = text.replace(name, placeholder)
        return text

    def actual(self, text: str) -> str:
        """The reverse of `steady`."""
        for name, placeholder in self._random_names.items():
            text = text.replace(placeholder, name)
        return text

    def _take_apart(self) -> list[str]:
        outputs = having(self.options, *arguments.OUTPUT_FLAGS)
        one_gcc_compile = not self.is_nvcc and having(self.options, "-c") and len(having(self.options, "")) == 1
        fixed = []
        for option in self.options:
            if option.flag in arguments.INCLUDE_FLAGS and _is_plain_folder(option.value):
                self.folders.append(option.value)
                fixed += [option.flag, "\0folder"]
            elif outputs == [option]:
                self.output = option.value
                fixed += [option.flag, "\0" + os.path.basename(option.value)]
            elif option.flag in arguments.MACRO_FLAGS and one_gcc_compile:
                self.macros += option.words
            else:
                fixed += option.words
        return fixed


def _source(options: list[Option]) -> str:
    """The first file that a call compiles, by its path in the project or else from the root; empty if it has none."""
    inputs = arguments.input_files(options)
    sources = [path for path in inputs if path.endswith(arguments.SOURCES)]
    if not sources and having(options, "-x", "--x"):
        sources = [path for path in inputs if os.path.isfile(path)]
    if not sources or having(options, *arguments.ONLY_READING):
        return ""
    return os.path.abspath(sources[0]).removeprefix("/project/")


def _is_plain_folder(path: str) -> bool:
    """Whether the compiler takes it just as it stands. nvcc splits a list, and hands each path to a shell."""
    return os.path.isdir(path) and not path.startswith(("-", "=")) and not set(path) & set(",$`\\\"'")


def _random_names(texts: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    if not in_cmake_check():
        return names
    joined = " ".join(texts)
    for start, length in _CMAKES_RANDOM_NAMES.items():
        _, found, rest = joined.partition(start)
        if found:
            names[start + rest[:length]] = f"{start}<random>"
    return names
