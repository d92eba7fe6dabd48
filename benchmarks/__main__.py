"""`nox -s bench`: the benchmark that the first argument names, or with no argument all three.

Options alone are for `matrix`. Each benchmark has its own --help.
"""

import subprocess
import sys

_MODULES = {"matrix": "benchmarks.matrix", "shards": "benchmarks.shards", "torch": "benchmarks.torch_extension"}


def run(name: str, *options: str) -> int:
    return subprocess.call([sys.executable, "-m", _MODULES[name], *options])


def main(words: list[str]) -> int:
    if not words:
        return max(map(run, _MODULES))
    if words[0] in _MODULES:
        return run(*words)
    return run("matrix", *words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
