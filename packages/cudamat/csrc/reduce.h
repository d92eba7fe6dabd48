// Reductions along an axis. They use no atomics, so equal inputs give equal bits.
#pragma once

#include "api.h"

// In the order of Reducer in _native.py.
enum Reducer { kSum, kMax, kLogSumExp };

// For each row (axis 1) or column (axis 0) `o`:
//   out[o] = bias[o] + out_scale * reduce over k of (scale * matrix[o, k] + offset[k])
// `bias` and `offset` may be null. With them, half a Sinkhorn iteration is one pass over the cost matrix.
struct Reduction {
  const float* matrix;
  int64_t rows, cols;
  int axis;
  float scale;
  const float* offset;
  float out_scale;
  const float* bias;
  float* out;
};

// A long reduction with few outputs is split, and the parts wait in scratch memory of this size.
constexpr int64_t kScratchParts = 65536;

int reduce(Reducer reducer, Reduction job, float2* scratch, cudaStream_t stream);

// Runs `work` with scratch memory, and frees that whatever the outcome.
template <typename Work>
int with_scratch(cudaStream_t stream, Work work) {
  void* scratch;
  CM_TRY(cm_allocate(kScratchParts * sizeof(float2), &scratch, stream));
  const int status = work(static_cast<float2*>(scratch));
  const int freed = cudaFreeAsync(scratch, stream);
  return status ? status : freed;
}
