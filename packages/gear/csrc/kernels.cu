#include <cudakit/rows.cuh>

#include <cfloat>

#include "kernels.h"

namespace gear {
namespace kernels {

using namespace cudakit;
using Key = unsigned long long;

// ---- Priorities

__global__ void find_fault(const int64_t* indices, const float* priorities, int64_t count, int64_t size, Key* fault) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const bool good_priority = !priorities || (priorities[i] >= 0 && priorities[i] <= FLT_MAX);
  if (indices[i] < 0 || indices[i] >= size || !good_priority) atomicMin(fault, static_cast<Key>(i));
}

__global__ void clear_priorities(float* stored, const int64_t* indices, int64_t count) {
  if (thread_index() < count) stored[indices[thread_index()]] = 0;
}

// Floats that are not negative order as their bits do; -0.0 reads as the lowest integer and so changes nothing.
__global__ void raise_priorities(int* stored, const int64_t* indices, const int* priorities, int64_t count,
                                 int* highest) {
  const int64_t i = thread_index();
  if (i >= count) return;
  atomicMax(stored + indices[i], priorities[i]);
  atomicMax(highest, priorities[i]);
}

__device__ double weight(const Tree& tree, int level, int64_t node) {
  if (node >= tree.width[level]) return 0;
  if (level > 0) return tree.sums[tree.start[level] + node];
  const float priority = tree.priorities[node];
  return priority == 0 || tree.alpha == 1 ? priority : exp2f(tree.alpha * log2f(priority));
}

// One warp for each changed slot, or with no indices for each node of the level.
__global__ void sum_children(Tree tree, int level, const int64_t* indices, int64_t count) {
  if (warp_index() >= count) return;
  static_assert(kFanOut == 1 << 5);
  const int64_t node = indices ? indices[warp_index()] >> (5 * level) : warp_index();
  const double sum = warp_sum(weight(tree, level - 1, node * kFanOut + lane_index()));
  if (lane_index() == 0) tree.sums[tree.start[level] + node] = sum;
}

// One warp walks each draw down from the root.
__global__ void descend(Tree tree, int64_t size, const double* draws, int64_t count, int64_t* indices,
                        float* probabilities) {
  const int64_t i = warp_index();
  if (i >= count) return;
  const double total = weight(tree, tree.depth, 0);
  double point = draws[i] * total, chosen = 0;
  int64_t node = 0;
  for (int level = tree.depth - 1; level >= 0 && total > 0; --level) {
    const double own = weight(tree, level, node * kFanOut + lane_index());
    const double through = warp_scan(own);
    const unsigned weighted = __ballot_sync(kAllLanes, own > 0);
    const unsigned beyond = __ballot_sync(kAllLanes, through > point) & weighted;
    // Rounding can carry the point past the last child: it must still land on one that has weight.
    const int child = beyond ? __ffs(beyond) - 1 : 31 - __clz(weighted);
    point -= __shfl_sync(kAllLanes, through - own, child);
    chosen = __shfl_sync(kAllLanes, own, child);
    node = node * kFanOut + child;
  }
  if (lane_index() != 0) return;
  indices[i] = total > 0 ? node : min(static_cast<int64_t>(draws[i] * size), size - 1);
  probabilities[i] = total > 0 ? chosen / total : 1.0 / size;
}

// ---- Top-k: a radix select over keys that are all different, then a sort of the k that it keeps

constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr int kFirstShift = 55;
constexpr int64_t kSelectThreads = 1024 * kBlock;

struct Selection {
  Key threshold;  // The digits of the k-th key that are known so far.
  unsigned above;  // How many keys are known to lie above those digits.
  unsigned settled;
  unsigned blocks_done;
  unsigned kept;
  unsigned bins[kBins];
};
static_assert(sizeof(Selection) <= kTopkScratch * sizeof(int64_t));

// The priority's bits above the slot's, reversed so that of equal priorities the lower slot has the higher key.
__device__ Key key_of(const float* priorities, int64_t slot) {
  return Key{__float_as_uint(priorities[slot])} << 33 | (kMaxCapacity - slot);
}

// Run by one warp: finds the bin that holds the k-th key.
__device__ void choose_digit(Selection* state, const unsigned* bins, unsigned k, int shift) {
  constexpr int kPerLane = kBins / kWarp;
  int digit = kBins - 1 - lane_index() * kPerLane;
  unsigned own = 0;
  for (int i = 0; i < kPerLane; ++i) own += bins[digit - (i + lane_index()) % kPerLane];
  unsigned above = state->above + warp_scan(own) - own;
  __syncwarp();
  if (above >= k || above + own < k) return;
  while (above + bins[digit] < k) above += bins[digit--];
  state->threshold |= static_cast<Key>(digit) << shift;
  state->above = above;
  state->settled = above + bins[digit] == k;
}

// Counts one digit of the keys still in question. The last block to finish chooses the digit.
__global__ void select_digit(const float* priorities, int64_t size, unsigned k, int shift, Selection* state) {
  __shared__ unsigned bins[kBins];
  if (state->settled) return;
  const Key known = state->threshold >> shift >> kDigitBits;
  for (int bin = threadIdx.x; bin < kBins; bin += kBlock) bins[bin] = 0;
  __syncthreads();
#pragma unroll 4
  for (int64_t slot = thread_index(); slot < size; slot += gridDim.x * kBlock) {
    const Key digits = key_of(priorities, slot) >> shift;
    if (digits >> kDigitBits == known) atomicAdd(bins + digits % kBins, 1u);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kBlock) {
    if (bins[bin]) atomicAdd(state->bins + bin, bins[bin]);
  }
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&state->blocks_done, gridDim.x - 1) == gridDim.x - 1)) return;
  for (int bin = threadIdx.x; bin < kBins; bin += kBlock) bins[bin] = atomicExch(state->bins + bin, 0u);
  __syncthreads();
  if (threadIdx.x < kWarp) choose_digit(state, bins, k, shift);
}

__global__ void keep_selected(const float* priorities, int64_t size, Selection* state, Key* kept) {
  const Key threshold = state->threshold;
  for (int64_t slot = thread_index(); slot < size; slot += gridDim.x * kBlock) {
    const Key key = key_of(priorities, slot);
    if (key >= threshold) kept[atomicAdd(&state->kept, 1u)] = key;
  }
}

// A key's place is the number of keys above it.
__global__ void place_selected(const Key* kept, int64_t k, int64_t* indices) {
  if (warp_index() >= k) return;
  const Key key = kept[warp_index()];
  int above = 0;
  for (int64_t i = lane_index(); i < k; i += kWarp) above += kept[i] > key;
  above = warp_sum(above);
  if (lane_index() == 0) indices[above] = kMaxCapacity - (key & kMaxCapacity);
}

// ---- Rows

struct FromSlots {
  const int64_t* slots;
  __device__ RowPair operator()(int64_t row) const { return {row, slots[row]}; }
};

struct IntoRing {
  int64_t cursor, capacity;
  __device__ RowPair operator()(int64_t row) const {
    return {cursor + row < capacity ? cursor + row : cursor + row - capacity, row};
  }
};

}  // namespace kernels

using cudakit::check;
using cudakit::kWarp;
using cudakit::launch;
using kernels::Key;

void find_fault(const int64_t* indices, const float* priorities, int64_t count, int64_t size, int64_t* fault,
                cudaStream_t stream) {
  check(cudaMemsetAsync(fault, 0xff, sizeof *fault, stream), "find_fault");
  launch("find_fault", kernels::find_fault, count, stream, indices, priorities, count, size,
         reinterpret_cast<Key*>(fault));
}

void set_priorities(const Tree& tree, const int64_t* indices, const float* priorities, int64_t count, float* highest,
                    cudaStream_t stream) {
  launch("clear_priorities", kernels::clear_priorities, count, stream, tree.priorities, indices, count);
  launch("raise_priorities", kernels::raise_priorities, count, stream, reinterpret_cast<int*>(tree.priorities), indices,
         reinterpret_cast<const int*>(priorities), count, reinterpret_cast<int*>(highest));
  for (int level = 1; level <= tree.depth; ++level) {
    const bool whole_level = tree.width[level] <= count;
    const int64_t warps = whole_level ? tree.width[level] : count;
    launch("sum_children", kernels::sum_children, warps * kWarp, stream, tree, level, whole_level ? nullptr : indices,
           warps);
  }
}

void sample(const Tree& tree, int64_t size, const double* draws, int64_t count, int64_t* indices, float* probabilities,
            cudaStream_t stream) {
  launch("descend", kernels::descend, count * kWarp, stream, tree, size, draws, count, indices, probabilities);
}

void top_k(const float* priorities, int64_t size, int64_t k, int64_t* scratch, int64_t* indices, cudaStream_t stream) {
  if (k == 0) return;
  auto* state = reinterpret_cast<kernels::Selection*>(scratch);
  auto* kept = reinterpret_cast<Key*>(scratch + kTopkScratch);
  const int64_t wanted = cudakit::ceil_div(size, 16);
  const int64_t threads = wanted < kernels::kSelectThreads ? wanted : kernels::kSelectThreads;
  check(cudaMemsetAsync(state, 0, sizeof *state, stream), "top_k");
  for (int shift = kernels::kFirstShift; shift >= 0; shift -= kernels::kDigitBits) {
    launch("select_digit", kernels::select_digit, threads, stream, priorities, size, static_cast<unsigned>(k), shift,
           state);
  }
  launch("keep_selected", kernels::keep_selected, threads, stream, priorities, size, state, kept);
  launch("place_selected", kernels::place_selected, k * kWarp, stream, kept, k, indices);
}

void gather(void* rows, const void* storage, const int64_t* indices, int64_t count, int64_t row_bytes,
            cudaStream_t stream) {
  cudakit::copy_rows(rows, storage, count, row_bytes, kernels::FromSlots{indices}, stream);
}

void insert(void* storage, const void* rows, int64_t cursor, int64_t capacity, int64_t count, int64_t row_bytes,
            cudaStream_t stream) {
  cudakit::copy_rows(storage, rows, count, row_bytes, kernels::IntoRing{cursor, capacity}, stream);
}

}  // namespace gear
