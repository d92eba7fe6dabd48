// Sinkhorn's iteration on the logarithms u and v of the scalings: plan[i, j] = exp(scale * cost[i, j] + u[i] + v[j]).
#include "launch.cuh"
#include "reduce.h"

namespace {

// Column j of the plan sums to b[j] * exp(v[j] - next[j]), where `next` is what the next iteration makes of v.
__global__ void column_error_kernel(const float* log_b, const float* v, float* next, int64_t cols) {
  for (int64_t j = thread_index(); j < cols; j += thread_count()) {
    const float b = expf(log_b[j]);
    next[j] = b == 0 ? 0 : b * fabsf(expm1f(v[j] - next[j]));
  }
}

// Each warp also leaves its share of the transport's cost. A forbidden pair (infinite cost, no mass) adds nothing.
__global__ void plan_kernel(const float* cost, float scale, const float* u, const float* v, int64_t size, int64_t cols,
                            float* plan, float* shares) {
  float share = 0;
#pragma unroll 1
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    const int64_t row = i / cols;
    const float price = cost[i], mass = expf(fmaf(scale, price, v[i - row * cols]) + u[row]);
    plan[i] = mass;
    if (mass != 0) share += mass * price;
  }
  share = warp_sum(share);
  if (lane() == 0) shares[warp_index()] = share;
}

}  // namespace

// Runs `iterations` times, then writes how far each column's sum is from b to `errors`. The rows' sums are exact.
CM_API int cm_sinkhorn(const float* cost, int64_t rows, int64_t cols, float scale, const float* log_a,
                       const float* log_b, float* u, float* v, int64_t iterations, float* errors, cudaStream_t stream) {
  const Reduction update_v{cost, rows, cols, 0, scale, u, -1, log_b, v};
  const Reduction update_u{cost, rows, cols, 1, scale, v, -1, log_a, u};
  Reduction look_ahead = update_v;
  look_ahead.out = errors;
  return with_scratch(stream, [&](float2* scratch) -> int {
    for (int64_t i = 0; i < iterations; ++i) {
      CM_TRY(reduce(kLogSumExp, update_v, scratch, stream));
      CM_TRY(reduce(kLogSumExp, update_u, scratch, stream));
    }
    CM_TRY(reduce(kLogSumExp, look_ahead, scratch, stream));
    column_error_kernel<<<blocks_for(cols, kBlock), kBlock, 0, stream>>>(log_b, v, errors, cols);
    return cudaGetLastError();
  });
}

// Writes the plan, and its cost to `total`.
CM_API int cm_plan(const float* cost, int64_t rows, int64_t cols, float scale, const float* u, const float* v,
                   float* plan, float* total, cudaStream_t stream) {
  const unsigned blocks = blocks_for(rows * cols, kBlock);
  return with_scratch(stream, [&](float2* scratch) -> int {
    // At most 65536 shares, in the scratch's upper half; summing them needs 64 parts of the lower.
    float* shares = reinterpret_cast<float*>(scratch + kScratchParts / 2);
    plan_kernel<<<blocks, kBlock, 0, stream>>>(cost, scale, u, v, rows * cols, cols, plan, shares);
    CM_TRY(cudaGetLastError());
    return reduce(kSum, {shares, 1, int64_t{blocks} * kWarpsPerBlock, 1, 1, nullptr, 1, nullptr, total}, scratch,
                  stream);
  });
}
