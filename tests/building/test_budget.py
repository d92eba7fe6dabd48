import pytest

from gpukiln.build import budget
from gpukiln.build.budget import GIB


@pytest.mark.parametrize(
    ("cores", "memory", "jobs", "compilers"),
    [(16, 16 * GIB, None, 5), (16, 16 * GIB, 16, 5), (2, 64 * GIB, None, 2), (8, GIB, None, 1), (64, 512 * GIB, 3, 3)],
)
def test_compilers_and_their_threads_fit_cores_and_memory_together(cores, memory, jobs, compilers):
    assert budget.size(cores, memory, jobs).compilers == compilers


@pytest.mark.parametrize(
    ("name", "limit"), [("memory.max", 3 * GIB), ("memory.limit_in_bytes", GIB), ("cpu.max", "50000 100000")]
)
def test_a_control_group_limits_them(tmp_path, name, limit):
    (tmp_path / name).write_text(f"{limit}\n")
    assert budget.of_this_machine(None, tmp_path).compilers == 1


def test_a_control_group_without_limits_changes_nothing(tmp_path):
    free = budget.of_this_machine(None, tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert budget.of_this_machine(None, tmp_path) == free
