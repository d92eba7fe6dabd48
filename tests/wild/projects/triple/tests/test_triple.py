import pytest
import torch
import triple


def test_an_exception_crosses_into_pytorch():
    with pytest.raises(RuntimeError, match=r"cannot scale 3 values by 2\.5 on the CPU"):
        triple.scale_(torch.ones(3), 2.5)


def test_nccl_answers_beside_pytorchs_own():
    assert triple.collective.nccl_version() > 22000
