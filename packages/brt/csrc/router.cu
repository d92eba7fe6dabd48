#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cudakit/rows.cuh>

#include "router.h"

namespace brt {
namespace kernels {

using namespace cudakit;
using Key = unsigned long long;

// ---- Choosing experts and slots

// Orders as torch.sort does (NaN above all, the two zeros equal), then by lower expert. Never 0 and never all ones.
__device__ Key key_of(float score, int expert) {
  const unsigned bits = score != score ? 0x7fc00000u : score == 0 ? 0u : __float_as_uint(score);
  return Key{bits >> 31 ? ~bits : bits | 0x80000000u} << 32 | ~static_cast<unsigned>(expert);
}

// One warp for each token: k times over, takes the best expert that is worse than the last one taken.
__global__ void choose_experts(const float* scores, int64_t tokens, int experts, int k, int64_t* chosen, int* queue) {
  const int64_t token = warp_index();
  if (token >= tokens) return;
  Key last = ~Key{0};
  for (int j = 0; j < k; ++j) {
    Key best = 0;
    for (int expert = lane_index(); expert < experts; expert += kWarp) {
      const Key key = key_of(scores[token * experts + expert], expert);
      if (key < last) best = max(best, key);
    }
    for (int step = kWarp / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(kAllLanes, best, step));
    last = best;
    if (lane_index() == 0) chosen[token * k + j] = queue[j * tokens + token] = ~static_cast<unsigned>(best);
  }
}

constexpr int kAssignThreads = kWarp * kWarp;

// One block for each expert. Each warp takes a stretch of the queue, which has all first choices before any second
// one: it counts the expert's entries there, learns how many come before, and then numbers them.
__global__ void __launch_bounds__(kAssignThreads)
    assign_slots(const int* __restrict__ queue, int64_t tokens, int k, int64_t capacity, Assignment result) {
  __shared__ int64_t warp_counts[kWarp];
  const int expert = blockIdx.x, warp = threadIdx.x / kWarp;
  const int64_t stretch = ceil_div(tokens * k, kAssignThreads) * kWarp;
  const int64_t begin = warp * stretch, end = min(begin + stretch, tokens * k);

  int64_t count = 0;
#pragma unroll 8
  for (int64_t i = begin + lane_index(); i < end; i += kWarp) count += queue[i] == expert;
  count = warp_sum(count);
  if (lane_index() == 0) warp_counts[warp] = count;
  __syncthreads();
  const int64_t demand = warp_sum(warp_counts[lane_index()]);
  int64_t taken = warp_sum(lane_index() < warp ? warp_counts[lane_index()] : 0);

  for (int64_t first = begin; first < end; first += kWarp) {
    const int64_t i = first + lane_index();
    const bool mine = i < end && queue[i] == expert;
    const unsigned lanes = __ballot_sync(kAllLanes, mine);
    if (mine) {
      const int64_t place = taken + __popc(lanes & ((1u << lane_index()) - 1));
      const int64_t j = i / tokens, choice = (i - j * tokens) * k + j;
      result.slots[choice] = place < capacity ? expert * capacity + place : -1;
      if (place < capacity) result.choices[expert * capacity + place] = choice;
    }
    taken += __popc(lanes);
  }
  for (int64_t place = demand + threadIdx.x; place < capacity; place += kAssignThreads) {
    result.choices[expert * capacity + place] = -1;
  }
  if (threadIdx.x == 0) result.demand[expert] = demand;
}

// ---- Moving rows: one warp for each row that is written, with all arithmetic in float

template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  using Number = T;
  static constexpr int kSize = N;
  T values[N];
};

__device__ bool within(int64_t index, int64_t count) { return 0 <= index && index < count; }

template <typename P>
__global__ void spread(Traffic t) {
  const int64_t slot = warp_index(), packs = t.width / P::kSize;
  if (slot >= t.slot_count) return;
  const int64_t choice = t.choices[slot];
  const bool filled = within(choice, t.token_count * t.k);
  const float weight = filled && t.weights ? t.weights[choice] : 1;
  const P* __restrict__ source = static_cast<const P*>(t.token_rows) + (filled ? choice / t.k : 0) * packs;
  P* __restrict__ target = static_cast<P*>(t.slot_rows) + slot * packs;
#pragma unroll 2
  for (int64_t i = lane_index(); i < packs; i += kWarp) {
    P pack{};
    if (filled) pack = source[i];
    for (auto& value : pack.values) value = static_cast<typename P::Number>(weight * static_cast<float>(value));
    target[i] = pack;
  }
}

template <typename P>
__global__ void collect(Traffic t) {
  const int64_t token = warp_index(), packs = t.width / P::kSize;
  if (token >= t.token_count) return;
#pragma unroll 1
  for (int64_t i = lane_index(); i < packs; i += kWarp) {
    float sums[P::kSize] = {};
#pragma unroll 1
    for (int64_t choice = token * t.k; choice < (token + 1) * t.k; ++choice) {
      const int64_t slot = t.slots[choice];
      if (!within(slot, t.slot_count)) continue;
      const P pack = static_cast<const P*>(t.slot_rows)[slot * packs + i];
      const float weight = t.weights ? t.weights[choice] : 1;
      for (int n = 0; n < P::kSize; ++n) sums[n] += weight * static_cast<float>(pack.values[n]);
    }
    P total;
    for (int n = 0; n < P::kSize; ++n) total.values[n] = static_cast<typename P::Number>(sums[n]);
    static_cast<P*>(t.token_rows)[token * packs + i] = total;
  }
}

template <typename P>
__global__ void match(Traffic t) {
  const int64_t choice = warp_index(), packs = t.width / P::kSize;
  if (choice >= t.token_count * t.k) return;
  const int64_t slot = t.slots[choice], token = choice / t.k;
  float sum = 0;
#pragma unroll 1
  for (int64_t i = lane_index(); i < packs && within(slot, t.slot_count); i += kWarp) {
    const P a = static_cast<const P*>(t.token_rows)[token * packs + i];
    const P b = static_cast<const P*>(t.slot_rows)[slot * packs + i];
    for (int n = 0; n < P::kSize; ++n) sum += static_cast<float>(a.values[n]) * static_cast<float>(b.values[n]);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) t.weights[choice] = sum;
}

// Calls `use` with a pack of the traffic's dtype: 16 bytes where the rows are aligned for it, else one number.
template <typename Use>
void with_pack(const Traffic& t, Use use) {
  const auto of = [&](auto number) {
    using T = decltype(number);
    const auto alignment =
        reinterpret_cast<uintptr_t>(t.token_rows) | reinterpret_cast<uintptr_t>(t.slot_rows) | t.width * sizeof(T);
    alignment % 16 == 0 ? use(Pack<T, 16 / sizeof(T)>{}) : use(Pack<T, 1>{});
  };
  switch (t.dtype) {
    case Dtype::kFloat:
      return of(float{});
    case Dtype::kHalf:
      return of(__half{});
    case Dtype::kBFloat16:
      return of(__nv_bfloat16{});
  }
}

}  // namespace kernels

using cudakit::kWarp;
using cudakit::launch;

void route(const float* scores, int64_t tokens, int experts, int k, int64_t capacity, int* queue, Assignment result,
           cudaStream_t stream) {
  launch("choose_experts", kernels::choose_experts, tokens * kWarp, stream, scores, tokens, experts, k, result.experts,
         queue);
  kernels::assign_slots<<<experts, kernels::kAssignThreads, 0, stream>>>(queue, tokens, k, capacity, result);
  cudakit::check_launch("assign_slots");
}

void spread(const Traffic& t, cudaStream_t stream) {
  kernels::with_pack(
      t, [&](auto pack) { launch("spread", kernels::spread<decltype(pack)>, t.slot_count * kWarp, stream, t); });
}

void collect(const Traffic& t, cudaStream_t stream) {
  kernels::with_pack(
      t, [&](auto pack) { launch("collect", kernels::collect<decltype(pack)>, t.token_count * kWarp, stream, t); });
}

void match(const Traffic& t, cudaStream_t stream) {
  kernels::with_pack(
      t, [&](auto pack) { launch("match", kernels::match<decltype(pack)>, t.token_count * t.k * kWarp, stream, t); });
}

}  // namespace brt
