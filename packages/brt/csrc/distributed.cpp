// The operators of brt.distributed, the only library that links NCCL.
#include <cudakit/torch_nccl.h>

#include "reorder.h"

namespace {

using cudakit::Tensor;

void copy_runs(Tensor rows, Tensor runs, Tensor target, int64_t stream) {
  const cudakit::GpuCall call(rows, "rows", stream);
  cudakit::require_same_rows(target, "target", rows);
  const int64_t count = runs.numel() / 3;
  brt::copy_runs(call.bytes(target, "target"), target.size(0), call.bytes(rows, "rows"), rows.size(0),
                 cudakit::row_bytes(rows, "rows"),
                 call.array<int64_t>(runs, "runs", cudakit::ScalarType::Long, {count, 3}), count, call.stream);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(gpukiln_brt, m) {
  m.def("copy_runs(Tensor rows, Tensor runs, Tensor(a!) target, int stream) -> ()");
  cudakit::nccl::define(m);
}

STABLE_TORCH_LIBRARY_IMPL(gpukiln_brt, CompositeExplicitAutograd, m) {
  m.impl("copy_runs", TORCH_BOX(&copy_runs));
  cudakit::nccl::implement(m);
}
