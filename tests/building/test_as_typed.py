"""A call that the tracer cannot wholly follow is never replayed, and --verify checks the rest."""

import re

from gpukiln.guest.compiler import header as header_format
from gpukiln.guest.compiler.call import digest
from support.projects import output
from support.scripted import left_in_out, with_script

# Each call's result depends on $VALUE, in a way that its command does not show.
UNSEEN = r"""
text() { strings "$1" | grep -o 'value=.' >"$OUT/$2"; }
echo "const char *t = \"value=$VALUE\";" >given.txt
gcc -x c -c - -o a.o <given.txt; text a.o stdin
gcc -x c -c /dev/stdin -o a.o < <(cat given.txt); text a.o pipe
mkdir tools
printf '#!/bin/sh\nexec /opt/kiln/toolchain/plain/as "$@" --defsym value_$VALUE=1\n' >tools/as
chmod +x tools/as
gcc -B tools -c empty.c -o a.o; strings a.o | grep -o 'value_.' | tr _ = >$OUT/own_assembler
echo 'echo value=$VALUE' >wrapper.sh
gcc -wrapper sh,wrapper.sh -c empty.c -o a.o >$OUT/shell_script
gcc -wrapper awk,'BEGIN { print "value=" ENVIRON["VALUE"]; exit }' -c empty.c -o a.o >$OUT/other_program
gcc -x c -c /proc/self/cwd/given.txt -o a.o; text a.o through_proc
gcc -static static.c -o static
gcc -wrapper ./static -c empty.c -o a.o >$OUT/static_program
printf '*cc1:\n+ -DTEXT=%%:getenv(VALUE x)\n' >own.specs
gcc -specs=own.specs -c text.c -o a.o; text a.o variable_in_specs
nvcc -c text.c -Xcompiler '-DTEXT=$VALUE' -o a.o; text a.o variable_in_nvccs_shell
"""
UNSEEN_FILES = {
    "empty.c": "",
    "text.c": '#define QUOTE(x) #x\n#define OF(x) QUOTE(x)\nconst char *t = "value=" OF(TEXT);\n',
    "static.c": '#include <stdio.h>\n#include <stdlib.h>\nint main() { printf("value=%s\\n", getenv("VALUE")); }\n',
}
# What a program could use to reach a file. tracer.c must replace each one that the toolchain's programs import.
TAKES_A_PATH = re.compile(
    r"_*(f?open(at|dir)?|freopen|creat|[lf]?x?stat(at|x)?|f?e?access(at)?|readlink(at)?|realpath|unlink(at)?|remove"
    r"|rename(at2?)?|(sym)?link(at)?|mk(dir(at)?|o?stemps?|dtemp)|chmod|truncate|f?chdir|glob|scandir|n?ftw"
    r"|exec[lv]p?e?|posix_spawnp?|system|popen|(secure_)?getenv|socket)(64)?(_2|_chk)?"
)


def test_inputs_that_no_command_names_still_reach_the_result(built):
    with_script(built, UNSEEN, UNSEEN_FILES)
    for value in "12":
        built.matrix({"env": {"VALUE": value}})
        results = left_in_out(built.build())
        assert len(results) == 9
        assert [name for name, text in results.items() if not text.startswith(f"value={value}".encode())] == []
    assert "as it ran a program that cannot be traced" in (built.dist / "logs/tiny-cu129-py312.log").read_text()


def test_a_variable_that_no_compiler_reads_compiles_nothing(built):
    built.matrix({"env": {"UNRELATED": "1"}})
    run = built.build()
    assert (run.cell["status"], run.count("started")) == ("built", 0)


def test_the_tracer_replaces_every_call_by_which_the_toolchain_reaches_a_file(
    first_build, toolkit, toolkit13, settings
):
    nm = toolkit.home.parent / "plain/nm"
    tracer = max(settings.home.glob("envs/wrappers-*/lib/tracer.so"), key=lambda path: path.stat().st_mtime)
    replaced = set(output(nm, "-D", "--defined-only", "-j", tracer).split())
    patterns = ["bin/nvcc", "bin/ptxas", "bin/nvlink", "bin/fatbinary", "bin/cudafe++", "nvvm/bin/cicc"]
    patterns += ["bin/*-gnu-gcc", "bin/*-gnu-as", "bin/*-gnu-ld", "bin/*-gnu-ar", "libexec/gcc/*/*/c[co]*"]
    imported = set()
    for prefix in (toolkit.home.parent, toolkit13.home.parent):
        for pattern in patterns:
            symbols = output(nm, "-D", "--undefined-only", "-j", *prefix.glob(pattern)).split()
            imported |= {symbol.partition("@")[0] for symbol in symbols}
    reaching = set(filter(TAKES_A_PATH.fullmatch, imported))
    assert len(reaching) > 20
    assert reaching - replaced == set()


def forge(cache, old, new):
    """Make the cache wrong, with hashes that fit, as a fault in gpukiln would."""
    for path in cache.glob("objects/*/calls/*/*"):
        data = path.read_bytes()
        end = 8 + int.from_bytes(data[:8])
        header, rest = header_format.unpack(data[8:end]), data[end:]
        if old not in rest:
            continue
        rest = results = rest.replace(old, new)
        for index, (name, mode, size, _) in enumerate(header["results"]):
            header["results"][index] = (name, mode, size, digest(rest[: int(size)]))
            rest = rest[int(size) :]
        packed = header_format.pack(header)
        path.unlink()
        path.with_name(path.name[:-64] + digest(packed)).write_bytes(len(packed).to_bytes(8) + packed + results)


def test_verify_passes_a_true_cache_and_names_and_mends_a_wrong_object(built):
    run = built.build("--verify")
    assert (run.cell["status"], run.count("replayed"), run.count("device_compiles")) == ("built", 0, 2)
    assert run.count("verified") >= 4
    forge(built.cache, b"\x01\x70\x70\x70", b"\x09\x70\x70\x70")
    built.edit("tiny/tiny/__init__.py", "def main", "def other")
    assert built.build().holds(0x70707009)
    run = built.run("build", "--verify")
    assert (run.status, run.cell["status"]) == (1, "failed")
    assert re.findall(r"[\w.]+\.(?:o|whl)$", run.cell["message"], re.MULTILINE)[0] == "one.cu.o"
    assert built.build().holds(0x70707001)
