// Launch shapes and warp sums. Kernels loop over their work, so no size is limited by the grid.
#pragma once

#include "api.h"

constexpr int kWarp = 32;
constexpr int kWarpsPerBlock = 8;
constexpr int kBlock = kWarp * kWarpsPerBlock;
constexpr unsigned kAllLanes = 0xffffffffu;

__host__ __device__ inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

inline unsigned blocks_for(int64_t items, int items_per_block) {
  constexpr int64_t kMostBlocks = 8192;
  const int64_t blocks = divide_up(items, items_per_block);
  return static_cast<unsigned>(blocks < kMostBlocks ? blocks : kMostBlocks);
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * kBlock; }
__device__ inline int64_t warp_index() { return thread_index() / kWarp; }
__device__ inline int64_t warp_count() { return thread_count() / kWarp; }
__device__ inline int lane() { return threadIdx.x % kWarp; }

__device__ inline float warp_sum(float value) {
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}
