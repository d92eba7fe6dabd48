"""What nvcc, gcc and g++ are inside a build: they apply the cell's settings, and compile only what is new."""

import json
import os
import sys

from . import CODE, RUN, TOOLCHAIN, replay, slots
from . import arguments as args
from .arguments import Option, having, without, words_of

_COMPILE = ("-c", "--compile", "-dc", "--device-c", "-dw", "--device-w")
_NO_OBJECT = ("-E", "-S", "-M", "-MM", "-fsyntax-only", "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin")
_NO_LINK = (
    *_COMPILE,
    *_NO_OBJECT,
    "-dlink",
    "--device-link",
    "-lib",
    "--lib",
    "-cuda",
    "--cuda",
    "--dryrun",
    "-dryrun",
)
# Flags with further inputs or outputs, which a cache would not notice.
_UNCACHEABLE = (
    *("-save-temps", "--save-temps", "-keep", "--keep", "-gsplit-dwarf", "--coverage", "-fprofile", "-ftest-coverage"),
    *("-fdump", "-fstack-usage", "-fplugin", "-fmodules", "-specs", "--specs", "-Wp,", "-Winvalid-pch", "-B", "-odir"),
    *("--output-directory", "-march=native", "-mtune=native", "--dryrun", "-dryrun", "-###", "-time", "--time"),
)
_READ_BY_COMPILERS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH")
_TO_HOST = ("-Xcompiler", "--compiler-options")
_DEBUG = ("-g", "-G", "-lineinfo", "--debug", "--device-debug", "--generate-line")
_STEADY_NAMES = "--objdir-as-tempdir"  # or nvcc, without sccache, leaves its process id in the object
_CMAKE_IDENTIFIES = ("CMakeCCompilerId.c", "CMakeCXXCompilerId.cpp", "CMakeCUDACompilerId.cu")
_HIDDEN = "libstdc++.a:libnccl_static.a:libcudart_static.a"


class Compiler:
    def __init__(self, tool: str) -> None:
        self.nvcc = tool == "nvcc"
        self.real = f"{TOOLCHAIN}/{'bin' if self.nvcc else 'plain'}/{tool}"
        with open(f"{RUN}/cell.json") as file:
            self.cell = json.load(file)

    def main(self, words: list[str]) -> int:
        if self.nvcc:
            before, after = (os.environ.pop(f"NVCC_{end}_FLAGS", "").split() for end in ("PREPEND", "APPEND"))
            words = [*before, *words, *after]
        options = args.parse(words, self.nvcc)
        inputs = [option.value for option in having(options, "")]
        if len(inputs) == 1 and inputs[0] in _CMAKE_IDENTIFIES and not having(options, *_COMPILE):
            return self.identify(without(options, *args.HOST_COMPILER_FLAGS), inputs[0])
        if self.nvcc:
            options = self.with_targets(without(options, *args.HOST_COMPILER_FLAGS, *args.THREAD_FLAGS), inputs)
        if inputs and not having(options, *_NO_LINK):
            return self.link(options)
        if len(inputs) == 1 and having(options, *_COMPILE) and _is_cacheable(options):
            return self.compile(options, _steady_path(*having(options, "")))
        steady = self.nvcc and having(options, *_COMPILE) and not having(options, "-keep", "--keep", "--keep-dir")
        return self.pass_on(words_of(options) + [_STEADY_NAMES] * bool(steady), heavy=bool(inputs))

    def with_targets(self, options: list[Option], inputs: list[str]) -> list[Option]:
        """The cell's SMs replace the script's if the matrix forces them, or if it gave none or asked for `native`."""
        given = having(options, *args.ARCH_FLAGS)
        if inputs and inputs[0].endswith("/CMakeCUDACompilerABI.cu"):  # a test of the host's ABI, which one SM shows
            return without(options, *args.ARCH_FLAGS) + args.parse(self.cell["gencode"][:1], True)
        replace = self.cell["force_sm"] or not given or any(option.value == "native" for option in given)
        if not inputs or having(options, *_NO_OBJECT) or not replace:
            return options
        return without(options, *args.ARCH_FLAGS) + args.parse(self.cell["gencode"], True)

    def link(self, options: list[Option]) -> int:
        """Link with libstdc++ static and hidden. nvcc's sources are compiled first, each on its own, to be cached."""
        sources = [option for option in having(options, "") if option.value.endswith(args.SOURCES)]
        files = all(os.path.isfile(option.value) for option in having(options, ""))  # else one is a flag's value
        if self.nvcc and files and _is_cacheable(options) and not having(options, "-x", "--x"):
            flags = without(options, "", *args.LINK_FLAGS, *args.OUTPUT_FLAGS)
            for source in sources:
                call = json.dumps([os.getcwd(), words_of(options), source.value])
                target = f"/tmp/{replay.digest(call.encode())[:16]}.o"
                if status := self.compile([*flags, source, *args.parse(["-c", "-o", target], True)], source.value):
                    return status
                source.words = [target]
        words = [f"-L{CODE}/lib", *words_of(options), *(f"-L{folder}" for folder in self.cell["library_folders"])]
        for flag in (f"--exclude-libs={_HIDDEN}", *(f"-rpath-link={each}" for each in self.cell["library_folders"])):
            words += ["-Xlinker", flag]
        return self.pass_on(words, heavy=bool(sources))

    def compile(self, options: list[Option], source: str) -> int:
        output = _last(options, *args.OUTPUT_FLAGS) or os.path.splitext(os.path.basename(source))[0] + ".o"
        plain = without(options, *args.OUTPUT_FLAGS, *args.DEPFILE_FLAGS, *args.DEPTARGET_FLAGS, *args.DEP_SWITCHES)
        key = [
            self.cell["toolchain"],
            None if replay.is_toolchain(source) else self.cell["tree"],
            os.getcwd() if _has_debug_info(plain) else None,
            [os.environ.get(name) for name in _READ_BY_COMPILERS],
            [self.real, *words_of(without(plain, *args.INCLUDE_FLAGS))],
        ]
        folders = [(each.flag, path) for each in having(plain, *args.INCLUDE_FLAGS) for path in each.value.split(",")]
        with replay.Memo(key, folders) as memo:
            if entry := memo.find():
                self.record("replayed", source)
                replay.write(output, entry.outputs["object"])
            else:
                status, entry = self.really_compile(plain, source, output, memo)
                if status:
                    return _say(entry.messages, status)
        _write_depfile(options, output, entry.inputs)
        return _say(entry.messages, 0)

    def really_compile(
        self, options: list[Option], source: str, output: str, memo: replay.Memo
    ) -> tuple[int, replay.Entry]:
        from . import launch

        held = slots.take(self.cell["slots"], max(1, len(having(options, *args.ARCH_FLAGS))) if self.nvcc else 1)
        cached = (self.cell["sccache"] or not self.nvcc) and not replay.is_toolchain(source)

        def attempt(threads: int) -> launch.Outcome:
            own = ["--threads", str(threads), *[_STEADY_NAMES] * (not cached)] if self.nvcc else []
            command = [self.real, *words_of(options), "-o", output, *own]
            return launch.run(command, cached=cached, toolchain=self.cell["toolchain"])

        outcome = attempt(len(held))
        if not outcome.status and len(held) > 1 and not outcome.is_complete():
            outcome = attempt(1)  # two passes listed their headers at the same moment, and garbled the list
        inputs = sorted({source, *outcome.inputs})
        if cached and (outcome.status or _embeds_files(inputs)):  # the compiler alone has the last word on a failure
            cached = False
            outcome = attempt(len(held))
            inputs = sorted({source, *outcome.inputs})
        for slot in held:
            os.close(slot)
        entry = replay.Entry(inputs, {"object": replay.read(output) or b""}, outcome.messages)
        if not outcome.status:
            self.record("compiled" if cached else "uncached", source)
            if outcome.is_complete() and not _embeds_files(inputs):
                memo.keep(entry)
        return outcome.status, entry

    def identify(self, options: list[Option], source: str) -> int:
        """CMake's first test of each compiler takes time in every build, and depends only on the toolchain."""
        command = [self.real, *words_of(options)]
        with replay.Memo([self.cell["toolchain"], command], []) as memo:
            if not (entry := memo.find()):
                from . import launch

                before = set(os.listdir())
                outcome = launch.run(command, cached=False)
                if outcome.status:
                    return _say(outcome.messages, outcome.status)
                made = {name: data for name in sorted(set(os.listdir()) - before) if (data := replay.read(name))}
                entry = replay.Entry([source], made, outcome.messages)
                memo.keep(entry)
        for name, data in entry.outputs.items():
            replay.write(f"./{os.path.basename(name)}", data)
        # CMake links CUDA targets with the first g++ on the PATH that nvcc prints here, which must be the wrapper.
        return _say([text.replace(f"{TOOLCHAIN}/plain:", "") for text in entry.messages], 0)

    def pass_on(self, words: list[str], *, heavy: bool) -> int:
        for slot in slots.take(self.cell["slots"], 1) if heavy else ():
            os.set_inheritable(slot, True)
        os.execve(
            self.real, [self.real, *words], {**os.environ, "PATH": f"{TOOLCHAIN}/plain:{os.environ.get('PATH', '')}"}
        )

    def record(self, event: str, source: str) -> None:
        if "/CMakeScratch/" not in os.getcwd():
            with open(f"{RUN}/compiles", "a", errors="surrogateescape") as file:
                file.write(f"{event} {source}\n")


def _steady_path(source: Option) -> str:
    """CMake runs each of its checks in a folder with a random name. A relative path is the same each time."""
    if "/CMakeScratch/" in source.value and os.path.dirname(source.value) == os.getcwd():
        source.value = source.words[0] = os.path.basename(source.value)
    return source.value


def _flags(options: list[Option]) -> list[str]:
    """Each flag with its value, and those that nvcc hands to the host compiler one by one."""
    return [
        flag
        for option in options
        for flag in (option.value.replace(" ", ",").split(",") if option.flag in _TO_HOST else ["=".join(option.words)])
    ]


def _is_cacheable(options: list[Option]) -> bool:
    special = any(flag.startswith(_UNCACHEABLE) or flag.endswith("-header") for flag in _flags(options))
    inputs = [option.value for option in having(options, "")]
    odd_source = having(options, *_COMPILE) and not all(name.endswith(args.SOURCES) for name in inputs)
    odd_output = having(options, *_NO_OBJECT) or _last(options, *args.OUTPUT_FLAGS).startswith(("/dev/", "-"))
    return not (special or odd_source or odd_output)


def _embeds_files(inputs: list[str]) -> bool:
    """The assembler's .incbin reads a file that no cache sees."""
    return any(b".incbin" in (replay.read(path) or b"") for path in inputs if not replay.is_toolchain(path))


def _has_debug_info(options: list[Option]) -> bool:
    """Debug information names the working folder."""
    return any(flag.startswith(_DEBUG) and not flag.startswith("-gencode") for flag in _flags(options))


def _last(options: list[Option], *flags: str) -> str:
    return next((option.value for option in reversed(having(options, *flags))), "")


def _write_depfile(options: list[Option], output: str, inputs: list[str]) -> None:
    if having(options, *args.DEP_SWITCHES):
        names = [path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ") for path in (output, *inputs)]
        rule = f"{_last(options, *args.DEPTARGET_FLAGS) or names[0]}: " + " \\\n ".join(names[1:]) + "\n"
        replay.write(_last(options, *args.DEPFILE_FLAGS) or os.path.splitext(output)[0] + ".d", os.fsencode(rule))


def _say(messages: list[str], status: int) -> int:
    for stream, text in zip((sys.stdout, sys.stderr), messages, strict=True):
        stream.buffer.write(text.encode(errors="surrogateescape"))
    return status


def main(tool: str) -> None:
    sys.exit(Compiler(tool).main(sys.argv[1:]))
