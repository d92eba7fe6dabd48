"""The sessions: those that gpukiln makes from matrix.yaml, and this repository's own checks. Options go after --."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import nox

ROOT = Path(__file__).parent
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
SHORT_EXAMPLES = ["cuvec", "jax_logsumexp", "numcu", "pyscamp", "somoclu", "torchsort"]  # the others take up to hours
TOOLS = Path(sys.executable).parent

if not importlib.util.find_spec("gpukiln"):  # some other nox was started: hand over to the one that has the tool
    os.execv(sys.executable, [sys.executable, str(ROOT / "scripts/nox"), *sys.argv[1:]])

from gpukiln.nox import register

register(ROOT / "matrix.yaml")


def python(session: nox.Session, *arguments: str) -> None:
    session.run(sys.executable, *arguments, interrupt_timeout=120)  # time to remove containers after Ctrl-C


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """ruff on all code and tests, strict mypy on the source, the layers, shellcheck, and the drift checks."""
    python(session, "-m", "ruff", "check")
    python(session, "-m", "ruff", "format", "--check")
    python(session, "-m", "mypy")
    session.run(TOOLS / "lint-imports", "--no-cache", "--no-logo")
    python(session, "scripts/shellcheck.py")
    torch = ROOT / ".nox/torch"  # for its types alone, so without its dependencies
    python(
        session,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        f"--python={sys.executable}",
        f"--target={torch}",
        "torch==2.10.0",
    )
    session.run(sys.executable, "-m", "mypy", "packages/brt/src", "packages/gear/src", env={"PYTHONPATH": str(torch)})
    python(session, "-m", "gpukiln", "lock", "--check")
    python(session, "-m", "gpukiln", "ci", "--check")


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """The test suite, with real compilers, containers, conda and servers. It needs no GPU."""
    for name in os.environ:
        if name.startswith("GITHUB_"):  # or the commands under test would write into the job's outputs and summary
            session.env[name] = None
    python(session, "-m", "pytest", *(session.posargs or IN_PARALLEL))


@nox.session(python=False, default=False)
def quick(session: nox.Session) -> None:
    """The tests that need no toolchain, container or browser. They get an empty home and no channel to fill it from."""
    session.env["CONDA_CHANNEL_ALIAS"] = session.env["UV_DEFAULT_INDEX"] = "http://127.0.0.1:1"
    with tempfile.TemporaryDirectory() as home:
        session.env["GPUKILN_HOME"] = home
        python(session, "-m", "pytest", "-q", "-m", "not heavy and not slow", *IN_PARALLEL, *session.posargs)


@nox.session(python=False, default=False)
def replay(session: nox.Session) -> None:
    """This repository's own workflows, each job on an empty runner, with its peak disk use; -- -k gear for some."""
    python(session, "-m", "pytest", "-m", "slow", "--capture=no", "tests/ci/test_own_workflows.py", *session.posargs)


@nox.session(python=False, default=False)
def bench(session: nox.Session) -> None:
    """gpukiln against other tools, and shards against one machine; -- matrix, shards or torch for one of them."""
    python(session, "-m", "benchmarks", *session.posargs)


@nox.session(name="bench-audit", python=False, default=False)
def bench_audit(session: nox.Session) -> None:
    """The audit against unzip and cuobjdump, on public wheels and conda packages."""
    python(session, "-m", "benchmarks.audit", *session.posargs)


@nox.session(name="bench-arm", python=False, default=False)
def bench_arm(session: nox.Session) -> None:
    """A cross-build for aarch64 against the x86-64 build, and against aarch64's own compilers under emulation."""
    python(session, "-m", "benchmarks.arm", *session.posargs)


@nox.session(name="bench-scale", python=False, default=False)
def bench_scale(session: nox.Session) -> None:
    """Peak memory with a large log, sdist and library, and the time to fill dist/, at one and ten times the size."""
    python(session, "-m", "benchmarks.scale", *session.posargs)


@nox.session(python=False, default=False)
def examples(session: nox.Session) -> None:
    """Build and test the short examples, and run the slow tests; or, after --, only the matrices that you name."""
    for matrix in session.posargs or [f"{ROOT}/examples/{name}/matrix.yaml" for name in SHORT_EXAMPLES]:
        python(session, "-m", "gpukiln", "build", "-f", matrix)
        python(session, "-m", "gpukiln", "test", "-f", matrix)
    if not session.posargs:
        python(session, "-m", "pytest", "-m", "slow")
