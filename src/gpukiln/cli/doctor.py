"""Show the GPU, the driver, the container engine, and the CUDA and NCCL that a plain pip install would find.
Then diagnose the CUDA packages in this Python environment. It needs no matrix, and exits 0 whatever it finds.

examples:
  gpukiln doctor
  gpukiln doctor --python .venv/bin/python       another environment's packages
  gpukiln doctor --sm 120 --driver 570           would they run on that machine?
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from gpukiln.cli.pick import add_gpu_arguments
from gpukiln.cli.terminal import Terminal
from gpukiln.core.settings import Settings
from gpukiln.host import hardware, interpreters
from gpukiln.host.doctor import Diagnosis, diagnose
from gpukiln.host.interpreters import Interpreter
from gpukiln.model import facts
from gpukiln.model.machine import Gpu, Machine

Row = tuple[str, str]  # a label and its text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PATH", help="the interpreter whose packages to check (default: this one)")
    add_gpu_arguments(parser)


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    interpreter = interpreters.named(args.python, settings) if args.python else interpreters.running()
    here = hardware.detect(settings)
    if args.sm:
        here = replace(here, gpus=tuple(Gpu(name="", sm=sm) for sm in args.sm))
    if args.driver:
        here = replace(here, driver=args.driver)
    diagnosis = diagnose(here, interpreter, settings)
    terminal.table([*_machine_rows(here), *_tool_rows(diagnosis), *_python_rows(interpreter, diagnosis)])
    terminal.say()
    _show_problems(diagnosis.problems, terminal)
    terminal.document(_document(here, interpreter, diagnosis))
    return 0


def _machine_rows(here: Machine) -> Iterator[Row]:
    if not here.gpus:
        yield "GPU", "none"
    for gpu in here.gpus:
        yield "GPU", f"{gpu.name or 'as described'} (SM {gpu.sm})"

    driver = here.driver or "none"
    if here.driver_library:
        driver += f" ({here.driver_library})"
    yield "driver", driver

    system = here.platform
    if here.glibc:
        system += f", glibc {here.glibc}"
    yield "system", system


def _tool_rows(diagnosis: Diagnosis) -> Iterator[Row]:
    if facts.host_platform().is_cross_built:
        yield "engine", f"none needed: this machine tests, and builds run on {facts.BUILD_PLATFORM.name}"
    else:
        yield "engine", diagnosis.engine or "the embedded Podman or else none (no docker or podman works, or is chosen)"
    if cuda := diagnosis.cuda:
        yield "CUDA", f"{cuda.version} at {cuda.home} (from {cuda.origin})"
    else:
        yield "CUDA", "none"
    if nccl := diagnosis.nccl:
        yield "NCCL", f"{nccl.version}, {nccl.linkage}, at {nccl.library} (from {nccl.origin})"
    else:
        yield "NCCL", "none"


def _python_rows(interpreter: Interpreter, diagnosis: Diagnosis) -> Iterator[Row]:
    yield "Python", f"{interpreter.version} at {interpreter.executable}"
    if not diagnosis.packages:
        yield "packages", "none with CUDA"
    label = "packages"
    for package in diagnosis.packages:
        text = str(package)
        if package.cuda_major:
            text += f" (CUDA {package.cuda_major})"
        yield label, text
        label = ""


def _show_problems(problems: Sequence[str], terminal: Terminal) -> None:
    if not problems:
        terminal.say("No problems.")
        return
    for problem in problems:
        title, _, details = problem.partition("\n")
        terminal.say(f"! {title}")
        for line in details.splitlines():
            terminal.say(f"    {line}")
    noun = "problem" if len(problems) == 1 else "problems"
    terminal.say(f"\n{len(problems)} {noun}.")


def _document(here: Machine, interpreter: Interpreter, diagnosis: Diagnosis) -> dict[str, object]:
    packages = []
    for package in diagnosis.packages:
        packages.append({"name": package.name, "version": package.version, "cuda_major": package.cuda_major})
    return {
        "cuda": _fields_as_text(diagnosis.cuda, "home", "version"),
        "nccl": _fields_as_text(diagnosis.nccl, "include_dir", "library", "version", "linkage"),
        "problems": diagnosis.problems,
        "gpus": [asdict(gpu) for gpu in here.gpus],
        "driver": here.driver,
        "glibc": here.glibc,
        "platform": here.platform,
        "engine": diagnosis.engine or "embedded",
        "python": _fields_as_text(interpreter, "executable", "version"),
        "packages": packages,
    }


def _fields_as_text(value: object, *names: str) -> dict[str, str] | None:
    if value is None:
        return None
    return {name: str(getattr(value, name)) for name in names}
