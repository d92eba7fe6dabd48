#include <cudakit/rows.cuh>

#include <cfloat>

#include "kernels.h"

namespace gear {
namespace kernels {

using namespace cudakit;
using Key = unsigned long long;

// ---- Priorities

// Floats that are not negative order as their bits do; -0.0 reads as the lowest integer and so changes nothing.
__device__ void raise_to(float* stored, float priority) {
  atomicMax(reinterpret_cast<int*>(stored), __float_as_int(priority));
}

__device__ bool report_fault(const Change& change, int64_t i) {
  if (i >= change.count) return false;
  const bool bad_priority = change.priorities && !(change.priorities[i] >= 0 && change.priorities[i] <= FLT_MAX);
  const bool bad = bad_priority || change.indices[i] < 0 || change.indices[i] >= change.size;
  if (bad) atomicMin(reinterpret_cast<Key*>(change.fault), static_cast<Key>(i));
  return bad;
}

__device__ void clear_priority(const Tree& tree, const Change& change, int64_t i) {
  if (i < change.count) tree.priorities[change.indices[i]] = 0;
}

__device__ void raise_priority(const Tree& tree, const Change& change, int64_t i) {
  if (i >= change.count) return;
  raise_to(tree.priorities + change.indices[i], change.priorities[i]);
  raise_to(tree.highest, change.priorities[i]);
}

__device__ double weight(const Tree& tree, int level, int64_t node) {
  if (node >= tree.width[level]) return 0;
  if (level > 0) return tree.sums[tree.start[level] + node];
  const float priority = tree.priorities[node];
  return priority == 0 || tree.alpha == 1 ? priority : exp2f(tree.alpha * log2f(priority));
}

// A level is summed once for each changed slot or, if that is less work, once for each of its nodes.
__host__ __device__ int64_t sums_due(const Tree& tree, const Change& change, int level) {
  return change.count < tree.width[level] ? change.count : tree.width[level];
}

// Run by one warp.
__device__ void sum_children(const Tree& tree, const Change& change, int level, int64_t i) {
  static_assert(kFanOut == 1 << 5);
  const int64_t node = change.count < tree.width[level] ? change.indices[i] >> (5 * level) : i;
  const double sum = warp_sum(weight(tree, level - 1, node * kFanOut + lane_index()));
  if (lane_index() == 0) tree.sums[tree.start[level] + node] = sum;
}

__global__ void find_fault(Change change) { report_fault(change, thread_index()); }

__global__ void clear_priorities(Tree tree, Change change) {
  if (*change.fault < 0) clear_priority(tree, change, thread_index());
}

__global__ void raise_priorities(Tree tree, Change change) {
  if (*change.fault < 0) raise_priority(tree, change, thread_index());
}

__global__ void sum_level(Tree tree, Change change, int level) {
  if (*change.fault >= 0 || warp_index() >= sums_due(tree, change, level)) return;
  sum_children(tree, change, level, warp_index());
}

constexpr int kFewChanges = 256;
constexpr int kFewThreads = 1024;

// The four kernels above in one block: for a small batch their launches cost more than their work.
__global__ void __launch_bounds__(kFewThreads) change_few(Tree tree, Change change) {
  if (threadIdx.x == 0) *change.fault = -1;
  __syncthreads();
  if (__syncthreads_or(report_fault(change, threadIdx.x))) return;
  clear_priority(tree, change, threadIdx.x);
  __syncthreads();
  raise_priority(tree, change, threadIdx.x);
  for (int level = 1; level <= tree.depth; ++level) {
    __syncthreads();
#pragma unroll 1
    for (int64_t i = warp_index(); i < sums_due(tree, change, level); i += kFewThreads / kWarp) {
      sum_children(tree, change, level, i);
    }
  }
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

void find_fault(const Change& change, cudaStream_t stream) {
  check(cudaMemsetAsync(change.fault, 0xff, sizeof *change.fault, stream), "find_fault");
  launch("find_fault", kernels::find_fault, change.count, stream, change);
}

void set_priorities(const Tree& tree, const Change& change, cudaStream_t stream) {
  if (change.count <= kernels::kFewChanges) {
    kernels::change_few<<<1, kernels::kFewThreads, 0, stream>>>(tree, change);
    return cudakit::check_launch("change_few");
  }
  find_fault(change, stream);
  launch("clear_priorities", kernels::clear_priorities, change.count, stream, tree, change);
  launch("raise_priorities", kernels::raise_priorities, change.count, stream, tree, change);
  for (int level = 1; level <= tree.depth; ++level) {
    const int64_t warps = kernels::sums_due(tree, change, level);
    launch("sum_level", kernels::sum_level, warps * kWarp, stream, tree, change, level);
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
