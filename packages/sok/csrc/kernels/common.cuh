// Launch shapes and small device functions that the kernels share.
#pragma once

#include "kernels.h"

namespace sok::kernels {
namespace {

constexpr int kThreads = 256;
constexpr uint64_t kGolden = 0x9e3779b97f4a7c15ull;

// SplitMix64's finalizer. _hashing.py has the same function, and saved tables depend on both.
__device__ inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return x ^ (x >> 31);
}

// Flat kernels: one thread for each item.
inline unsigned blocks_for(int64_t items, int64_t per_block = kThreads) {
  return static_cast<unsigned>(items > 0 ? (items + per_block - 1) / per_block : 1);
}

__device__ inline int64_t flat_item() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// Row kernels: x runs along a row, y over the rows.
struct RowLaunch {
  dim3 block;
  unsigned grid;

  RowLaunch(int64_t rows, int64_t columns) {
    unsigned lanes = 1;
    while (lanes < columns && lanes < kThreads) lanes *= 2;
    block = dim3(lanes, kThreads / lanes);
    grid = blocks_for(rows, block.y);
  }
};

__device__ inline int64_t row_item() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

// N floats that move in one instruction.
template <int N>
struct alignas(4 * N) Pack {
  float at[N];

  __device__ void add(const Pack& other, float weight) {
#pragma unroll
    for (int i = 0; i < N; ++i) at[i] += other.at[i] * weight;
  }
};

// Our own buffers are aligned; one of the caller's may be a slice that starts anywhere.
inline bool packs_of_four(int64_t dim, const void* first, const void* second = nullptr) {
  return dim % 4 == 0 && (reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second)) % 16 == 0;
}

// Thread `i` vouches for offsets[i], so a launch needs `bags.count + 1` threads or more.
__device__ inline void check_offset(Bags bags, int64_t i, Report* report) {
  if (!bags.offsets || i > bags.count) return;
  const int64_t offset = bags.offsets[i];
  const bool ordered = i == 0 ? offset == 0 : offset >= bags.offsets[i - 1];
  if (!ordered || (i == bags.count && offset != bags.ids)) report->bad_offsets = 1;
}

inline unsigned blocks_to_check(Bags bags) { return blocks_for(bags.ids > bags.count ? bags.ids : bags.count + 1); }

// The bag that holds id number `i`, and that id's weight in it.
__device__ inline Member member_of(Bags bags, int64_t i) {
  if (!bags.offsets) return {static_cast<uint32_t>(i), 1.0f};
  int64_t low = 0, high = bags.count;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (bags.offsets[middle] <= i ? low : high) = middle;
  }
  const float weight = bags.mean ? 1.0f / static_cast<float>(bags.offsets[low + 1] - bags.offsets[low]) : 1.0f;
  return {static_cast<uint32_t>(low), weight};
}

// atomicAdd(counter, 1), with one atomic for all lanes that share a counter: real ids are heavily skewed.
__device__ inline uint32_t take_ticket(uint32_t* counter) {
#if __CUDA_ARCH__ >= 700
  const unsigned peers = __match_any_sync(__activemask(), reinterpret_cast<unsigned long long>(counter));
  const int lane = threadIdx.x % 32, leader = __ffs(peers) - 1;
  const uint32_t first = lane == leader ? atomicAdd(counter, __popc(peers)) : 0;
  return __shfl_sync(peers, first, leader) + __popc(peers & ((1u << lane) - 1));
#else
  return atomicAdd(counter, 1u);
#endif
}

}  // namespace
}  // namespace sok::kernels
