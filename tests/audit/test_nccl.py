"""How NCCL is linked, and its device code apart from the library's own."""

import pytest
from audit.packing import conda, found, promise, rules, wheel

from gpukiln.audit import Expectation, audit

LIBRARY = "demo/libdemo.so"
STATIC = Expectation(nccl="static")


@pytest.fixture
def shared(lab, tmp_path):
    library = lab.calling_nccl(needs=["libnccl.so.2"], rpath="$ORIGIN/../nvidia/nccl/lib")
    return wheel(tmp_path, {LIBRARY: library}, ["nvidia-nccl-cu12"])


def test_shared_nccl(shared):
    result = audit(shared, Expectation(nccl="shared"))
    assert (result.nccl, result.findings) == ("shared", ())


def test_called_static_but_needs_the_shared_library(shared):
    result = audit(shared, STATIC)
    assert (rules(result), result.nccl) == (["nccl-linkage"], "shared")
    assert "needs libnccl.so.2" in result.findings[0].message


def test_nccl_that_was_not_asked_for(shared):
    assert found(audit(shared, Expectation(nccl="none"))) == [("nccl-linkage", LIBRARY)]


def test_hidden_and_stripped_static_nccl_is_recognised(lab, tmp_path):
    path = wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_80", "sm_70 sm_80")})
    assert (audit(path, STATIC).ok, audit(path).nccl) == (True, "static")
    assert found(audit(path, Expectation(nccl="shared"))) == [("nccl-linkage", LIBRARY)]


def test_static_nccl_whose_symbols_are_exported(lab, tmp_path):
    result = audit(wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_80", "sm_70 sm_80", hidden=False)}))
    assert (found(result), result.nccl) == ([("nccl-exported", LIBRARY)], "static")
    assert "ncclGetVersion" in result.findings[0].message


def test_nccl_itself_may_export_its_symbols(lab, tmp_path):
    library = lab.with_static_nccl(None, "sm_70 sm_80", hidden=False, soname="libnccl.so.2")
    result = audit(wheel(tmp_path, {"nvidia/nccl/lib/libnccl.so.2": library}))
    assert (result.ok, result.nccl, result.sass) == (True, "shared", ("70", "80"))


def test_static_nccl_declares_no_nccl_package(lab, tmp_path):
    files = {LIBRARY: lab.with_static_nccl("sm_80", "sm_70 sm_80")}
    for path in wheel(tmp_path, files, ["nvidia-nccl-cu12"]), conda(tmp_path, files, ["nccl >=2.27"]):
        assert found(audit(path, STATIC)) == [("nccl-linkage", path.name)]


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_promised_nccl_is_absent(lab, tmp_path, linkage):
    assert rules(audit(wheel(tmp_path, {LIBRARY: lab.library()}), Expectation(nccl=linkage))) == ["nccl-linkage"]


def test_undefined_nccl_symbols(lab, tmp_path):
    [finding] = audit(wheel(tmp_path, {LIBRARY: lab.calling_nccl()})).findings
    assert (finding.rule, finding.severity) == ("nccl-linkage", "error")
    assert "undefined symbol" in finding.message


def test_nccl_through_dlopen_is_shared(lab, tmp_path):
    text = '#include <dlfcn.h>\nvoid* f(void) { return dlsym(dlopen("libnccl.so.2", 2), "ncclCommInitRank"); }'
    result = audit(wheel(tmp_path, {LIBRARY: lab.link(lab.c(text)).read_bytes()}), Expectation(nccl="shared"))
    assert (result.nccl, result.findings) == ("shared", ())


def test_compatible_code_is_enough_for_nccl_and_none_of_it_is_unexpected(lab, tmp_path):
    result = audit(
        wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_89", "sm_70 sm_80")}), promise("89", nccl="static")
    )
    assert (result.ok, rules(result, "warning")) == (True, ["no-ptx"])
    assert (result.sass, result.gpus_by_sass) == (("70", "80", "89"), (89,))


def test_own_kernels_do_not_mask_a_hole_in_nccl(lab, tmp_path):
    path = wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_80 sm_90a sm_100a", "sm_70 sm_80")})
    result = audit(path, promise("80 90a 100a", nccl="static"))
    assert found(result) == [("sm-missing", LIBRARY)]
    assert result.findings[0].message == "NCCL in demo/libdemo.so has no code that runs on SM 90a, 100a (it has 70, 80)"
    assert result.gpus_by_sass == (80, 86, 88, 89)


def test_nccl_does_not_mask_a_hole_in_own_kernels(lab, tmp_path):
    result = audit(wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_89", "sm_70 sm_80")}), promise("80 89"))
    assert result.findings[0].message == "demo/libdemo.so has no code for SM 80 (it has 89)"


def test_own_ptx_does_not_reach_past_nccl(lab, tmp_path):
    path = wheel(tmp_path, {LIBRARY: lab.with_static_nccl("sm_75 sm_80 compute_80", "sm_70 sm_80")})
    result = audit(path, promise("75 80+ptx", nccl="static"))
    assert (result.ok, result.gpus_by_ptx, rules(result, "warning")) == (True, (), ["no-ptx"])


def test_static_nccl_of_another_cuda_major(lab, lab13, tmp_path):
    inputs = lab13.cuda("sm_80"), "-Wl,-u,ncclGetVersion,--exclude-libs,ALL", lab.nccl_archive("sm_70 sm_80")
    result = audit(wheel(tmp_path, {LIBRARY: lab.link(*inputs).read_bytes()}), promise("80", cuda_major=13))
    assert found(result) == [("cuda-mixed", LIBRARY)]
    assert "its NCCL for CUDA 12" in result.findings[0].message


def test_a_library_of_nccl_alone_needs_no_kernels_of_its_own(lab, tmp_path):
    files = {LIBRARY: lab.library("sm_89"), "demo/libcomm.so": lab.with_static_nccl(None, "sm_70 sm_80")}
    assert audit(wheel(tmp_path, files), promise("89", nccl="static")).ok
