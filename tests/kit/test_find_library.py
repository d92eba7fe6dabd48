import pytest

from gpukiln.kit import KitError, Library, find_library


def install(machine, root):
    machine.write(f"{root}/include/infiniband/verbs.h")
    return Library(machine.root / root / "include", machine.write(f"{root}/lib/libibverbs.so"))


def find(**env):
    return find_library({name: str(value) for name, value in env.items()}, "ibverbs", "infiniband/verbs.h")


def test_the_search_order(machine):
    installs = [install(machine, root) for root in ("root", "link", "prefix", "conda", "usr")]
    folders = {
        "IBVERBS_ROOT": "root",
        "LIBRARY_PATH": "link/lib",
        "CMAKE_PREFIX_PATH": "prefix",
        "CONDA_PREFIX": "conda",
    }
    env = [(name, machine.root / folder) for name, folder in folders.items()]
    assert [find(**dict(env[skipped:])) for skipped in range(5)] == installs


@pytest.mark.parametrize("names", [("CPATH", "LIBRARY_PATH"), ("IBVERBS_INCLUDE_DIR", "IBVERBS_LIB_DIR")])
def test_header_and_library_in_unrelated_folders(machine, names):
    machine.write("a/headers/infiniband/verbs.h")
    library = machine.write("b/libraries/libibverbs.so.1")
    headers = machine.root / "a/headers"
    assert find(**{names[0]: headers, names[1]: library.parent}) == Library(headers, library)


def test_a_root_without_it_does_not_fall_through(machine):
    install(machine, "usr")
    with pytest.raises(KitError, match=r"IBVERBS_ROOT is set, but leads to no infiniband/verbs\.h and no libibverbs"):
        find(IBVERBS_ROOT=machine.root)


def test_not_found_names_the_places_and_the_variable(machine):
    machine.write("usr/lib/libibverbs.so.1")  # The run-time package alone, as most machines have.
    with pytest.raises(KitError, match=r"(?s)/prefix/lib.*usr/include.*development package.*set IBVERBS_ROOT"):
        find(CMAKE_PREFIX_PATH="/prefix")
