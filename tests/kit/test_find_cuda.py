import shutil
import sys

import pytest

from gpukiln.kit import KitError, find_cuda


def test_the_search_order(machine):
    homes = [machine.cuda(name) for name in ("home", "path", "on-path", "conda", "usr/local/cuda")]
    env = {"CUDA_HOME": homes[0], "CUDA_PATH": homes[1], "PATH": homes[2] / "bin", "CONDA_PREFIX": homes[3]}
    env = {name: str(path) for name, path in env.items()}
    for home, name in zip(homes, [*env, None], strict=True):
        assert find_cuda(env).home == home
        env[name or "UNUSED"] = ""  # Empty counts as unset.


def test_the_version_comes_from_nvcc_and_not_from_the_name(machine):
    assert find_cuda({"CUDA_HOME": str(machine.cuda("cuda-11.8", "13.0"))}).version == "13.0"


def test_the_layout_of_conda(machine):
    prefix = machine.cuda("conda", include="targets/x86_64-linux/include", lib="targets/x86_64-linux/lib")
    cuda = find_cuda({"CONDA_PREFIX": str(prefix)})
    assert cuda.include_dir == prefix / "targets/x86_64-linux/include"
    assert cuda.find("cudart").library == prefix / "targets/x86_64-linux/lib/libcudart.so"


def test_a_link_on_path_leads_to_the_real_nvcc(machine):
    home = machine.cuda("real")
    (machine.root / "bin").mkdir()
    (machine.root / "bin/nvcc").symlink_to(home / "bin/nvcc")
    cuda = find_cuda({"PATH": str(machine.root / "bin")})
    assert (cuda.home, cuda.nvcc) == (home, home / "bin/nvcc")


def test_a_wrapper_on_path_is_kept_and_its_toolkit_found(machine, toolkit):
    wrapper = machine.write("bin/nvcc", f'#!/bin/sh\nexec "{toolkit.home}/bin/nvcc" "$@"', executable=True)
    cuda = find_cuda({"PATH": f"{wrapper.parent}:{toolkit.env['PATH']}"})
    assert (cuda.nvcc, cuda.version) == (wrapper, "12.9")
    assert (cuda.include_dir / "cuda_runtime.h").samefile(toolkit.home / "include/cuda_runtime.h")


def test_a_link_in_cuda_home_is_not_resolved(machine):
    home = machine.cuda("home")
    shutil.move(home / "bin/nvcc", machine.root / "cache")
    (home / "bin/nvcc").symlink_to(machine.root / "cache")
    assert find_cuda({"CUDA_HOME": str(home)}).nvcc == home / "bin/nvcc"


@pytest.mark.parametrize("name", ["CUDA_HOME", "CUDA_PATH"])
@pytest.mark.parametrize("folder", ["missing", "."])
def test_a_variable_that_points_nowhere_does_not_fall_through(machine, name, folder):
    machine.cuda("usr/local/cuda")
    with pytest.raises(KitError, match=f"{name} is set to"):
        find_cuda({name: str(machine.root / folder)})


def test_not_found_lists_the_places_and_the_variable(machine):
    with pytest.raises(KitError, match=r"(?s)PATH: /nowhere.*/conda.*usr/local/cuda.*set CUDA_HOME"):
        find_cuda({"PATH": "/nowhere", "CONDA_PREFIX": str(machine.root / "conda")})


def test_an_nvcc_that_does_not_run(machine):
    machine.write("home/bin/nvcc", "#!/bin/sh\necho libfoo is missing >&2; exit 127", executable=True)
    with pytest.raises(KitError, match="did not report its version: libfoo is missing"):
        find_cuda({"CUDA_HOME": str(machine.root / "home")})


def test_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(KitError, match="no longer exists on macOS"):
        find_cuda({})


@pytest.mark.parametrize(("version", "folder"), [("12.9", "cuda_nvrtc"), ("13.0", "cu13")])
def test_a_missing_library_comes_from_the_wheel_of_the_same_major(machine, version, folder):
    cuda = find_cuda({"CUDA_HOME": str(machine.cuda("home", version))})
    with pytest.raises(KitError, match=rf"(?s)lacks the library nvrtc.*home/lib64.*nvidia/{folder}/lib.*CUDA_HOME"):
        cuda.find("nvrtc")
    for wheel, major in (("cuda_nvrtc", 12), ("cu13", 13)):
        machine.write(f"site/nvidia/{wheel}/include/nvrtc.h")
        machine.write(f"site/nvidia/{wheel}/lib/libnvrtc.so.{major}")
    assert cuda.find("nvrtc").library == machine.root / f"site/nvidia/{folder}/lib/libnvrtc.so.{version[:2]}"


def test_only_the_driver_is_taken_from_the_stubs(machine):
    home = machine.cuda("home")
    for name in ("lib64/stubs/libcuda.so", "lib64/stubs/libcublas.so", "lib64/libcublas.so.12", "include/cublas.h"):
        machine.write(home / name)
    cuda = find_cuda({"CUDA_HOME": str(home)})
    assert cuda.find("cuda").library == home / "lib64/stubs/libcuda.so"
    assert cuda.find("cublas").library == home / "lib64/libcublas.so.12"
