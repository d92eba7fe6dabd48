from dataclasses import astuple, replace
from pathlib import Path

import pytest

from gpukiln.toolchain import lock_changes, lock_file
from gpukiln.toolchain.lock_file import Lock
from gpukiln.toolchain.pins import CondaPin, NcclPin, SdistPin, WheelPin
from gpukiln.toolchain.remote_pins import FilePin, RemotePins, RepositoryPin
from gpukiln.toolchain.requirements import EnvRequest

A, B = "a" * 64, "b" * 64
BASE, CUDA = EnvRequest(("bash",), label="base"), EnvRequest(("nvcc",), label="cuda")


def conda(*files, sha256=A):
    return tuple(CondaPin("conda-forge", "linux-64", f"{file}.conda", sha256) for file in files)


def changes(old, new):
    return [astuple(change) for change in lock_changes.between(old, new)]


def test_a_lock_does_not_differ_from_itself():
    stored = Path(__file__).with_name("version-1.lock")
    assert changes(lock_file.read(stored), lock_file.read(stored)) == []


def test_a_change_is_named_once_with_its_environments():
    old = Lock(conda={BASE: conda("zlib-1.2-h0_0", "old-1-0", "bash-5-0"), CUDA: conda("zlib-1.2-h0_0")})
    new = Lock(conda={BASE: conda("zlib-1.3-h1_0", "new-2-0", "bash-5-0"), CUDA: conda("zlib-1.3-h1_0")})
    assert changes(old, new) == [
        ("conda", "new", None, "2", ("base",)),
        ("conda", "old", "1", None, ("base",)),
        ("conda", "zlib", "1.2", "1.3", ("base", "cuda")),
    ]


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        (conda("zlib-1.2-h0_1", sha256=B), ("1.2 h0_0", "1.2 h0_1")),
        (conda("zlib-1.2-h0_0", sha256=B), (f"1.2 with sha256 {A[:12]}", f"1.2 with sha256 {B[:12]}")),
    ],
)
def test_a_rebuild_and_a_replaced_file_are_told_from_the_old_one(new, shown):
    assert changes(Lock(conda={BASE: conda("zlib-1.2-h0_0")}), Lock(conda={BASE: new})) == [
        ("conda", "zlib", *shown, ("base",))
    ]


def test_an_environment_with_other_specs_is_still_compared_with_its_earlier_self():
    before = EnvRequest(("setuptools",), python="3.12", label="requires")
    after = replace(before, specs=("setuptools", "six"))
    setuptools, six = WheelPin("setuptools-80-py3-none-any.whl", A), WheelPin("six-1.17-py3-none-any.whl", A)
    assert changes(Lock(wheels={before: (setuptools,)}), Lock(wheels={after: (setuptools, six)})) == [
        ("wheel", "six", None, "1.17", ("requires",))
    ]


def test_every_other_kind_of_pin_is_compared():
    def lock(version, sha256, **more):
        return Lock(
            sdists={"demo": SdistPin("demo", f"demo-{version}.tar.gz", sha256, "demo", (), ())},
            static_nccl={"12.9": NcclPin("12.9", f"url nccl-{version}.txz", sha256)},
            remote=RemotePins({"dep.tar": FilePin("dep.tar", sha256)}, {"dep": RepositoryPin("dep", sha256[:40])}),
            **more,
        )

    assert [change[:4] for change in changes(lock(1, A), lock(2, B, gaps={CUDA: "it lacks nvcc"}))] == [
        ("download", "dep.tar", A[:12], B[:12]),
        ("gap", "cuda", None, "not on conda-forge"),
        ("git", "dep", A[:12], B[:12]),
        ("sdist", "demo", "demo-1.tar.gz", "demo-2.tar.gz"),
        ("static NCCL", "CUDA 12.9", "url nccl-1.txz", "url nccl-2.txz"),
    ]
