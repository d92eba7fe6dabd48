"""The toolkit of a cross-build: the native nvcc and headers, with the libraries of NVIDIA's wheels for the target.

CUDA's headers are the same for both. The driver's stubs are in no wheel, so they are made anew from the native ones.
"""

import json
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path

from gpukiln.audit.elf import read_dynamic
from gpukiln.core import files, process
from gpukiln.core.settings import Settings
from gpukiln.model import facts
from gpukiln.toolchain import conda_records, cuda_home, nvidia_wheels
from gpukiln.toolchain.pins import WheelPin

LAYOUT = 1  # raise when these functions would leave something else
_CUDART_RECORD = "cudart.json"
_STUB_ANSWERS = {"libcuda.so": 34, "libnvidia-ml.so": 9}  # as NVIDIA's do: "this is a stub", "no driver is loaded"


def _from_wheels(libraries: Collection[str], cuda: str) -> list[str]:
    """Those of these libraries that a native build takes from conda-forge, and a cross-build from wheels."""
    rows = facts.runtime_libraries(facts.to_declare(libraries), facts.major_of(cuda))
    return [row.name for row in rows if facts.CATALOG[row.name].source == "conda"]


def requirements(libraries: Collection[str], cuda: str) -> tuple[str, ...]:
    """A wheel's version does not tell its CUDA release. NVIDIA's cuda-toolkit pins each, under the library's name."""
    names = _from_wheels(libraries, cuda)
    lines = [f"cuda-toolkit[{','.join(['cudart', *names])}]=={cuda}.*"]
    if "nvjitlink" in names or any(facts.CATALOG[name].as_new for name in names):  # the one that it leaves open
        lines.append(f"{facts.library('nvjitlink', facts.major_of(cuda)).wheel}=={cuda}.*")
    return tuple(lines)


def retarget(prefix: Path, platform: facts.Platform, settings: Settings) -> None:
    """Make a native toolkit the platform's, with no library yet. Its old name leads there too."""
    native = prefix / cuda_home.toolkit_folder(facts.BUILD_PLATFORM)
    toolkit = native.rename(prefix / cuda_home.toolkit_folder(platform))
    native.symlink_to(toolkit.name)
    for path in sorted((toolkit / "lib").iterdir()):
        if not path.is_dir():
            path.unlink()
    for stub in sorted(toolkit.glob("lib/stubs/*")):
        if stub.name in _STUB_ANSWERS:
            make_stub(stub, stub, prefix / "bin" / f"{platform.triplet}-gcc", settings)
        else:
            stub.unlink()


def make_stub(model: Path, stub: Path, gcc: Path, settings: Settings) -> None:
    """Have `gcc` make a stub with the soname and the functions of `model`, one of NVIDIA's. Each only fails."""
    dynamic = read_dynamic(model)
    assert dynamic
    functions = sorted(name for name in dynamic.exports if not name.startswith("_"))
    source = "".join(f"int {name}(void) {{ return {_STUB_ANSWERS[model.name]}; }}\n" for name in functions)
    with files.replacing(stub) as partial:
        command: process.Args = [gcc, "-shared", "-fPIC", f"-Wl,-soname,{dynamic.soname}", "-xc", "-", "-o", partial]
        process.run(command, env=settings.host_env(), stdin=source)


def note_cudart(prefix: Path, wheels: Sequence[WheelPin], licences: Path) -> None:
    """Keep a record and the licence of the wheel that the static CUDA runtime is from."""
    names = {library.wheel for library in facts.LIBRARIES if library.name == "cudart"}
    (pin,) = [pin for pin in wheels if pin.name in names]
    (wheel,) = metadata.distributions(name=pin.name, path=[str(prefix / nvidia_wheels.SITE)])
    licence = wheel.metadata.json.get("license_expression") or wheel.metadata.json.get("license", "")
    record = {"name": pin.name, "version": pin.version, "license": licence, "sha256": pin.sha256}
    files.write(prefix / _CUDART_RECORD, json.dumps(record))
    for path in wheel.files or ():
        if path.name.lower().startswith("licen"):
            files.copy(Path(path.locate()), licences / pin.name / path.name)


def cudart_record(prefix: Path) -> conda_records.Record | None:
    """That record, in the shape of conda's. None for a native toolchain."""
    file = prefix / _CUDART_RECORD
    return json.loads(file.read_bytes()) if file.is_file() else None
