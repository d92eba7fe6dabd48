// What the operators may launch. Callers have checked every pointer, and made the right GPU current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace gear {

constexpr int kFanOut = 32;  // One warp reads all the children of a node at once.
constexpr int64_t kMaxCapacity = INT32_MAX;
constexpr int kMaxDepth = 7;

// A sum tree over priority^alpha. Level 0 is the priorities; the others lie end to end in `sums`, the root last.
// A node is always recomputed from its children, in double precision, so updates leave no drift.
struct Tree {
  float* priorities;
  double* sums;
  float* highest;  // The highest priority ever set.
  float alpha;
  int depth;
  int64_t width[kMaxDepth + 1];
  int64_t start[kMaxDepth + 1];
};

// New priorities, not yet checked, for slots of a buffer that holds `size` items.
struct Change {
  const int64_t* indices;
  const float* priorities;
  int64_t count;
  int64_t size;
  int64_t* fault;
};

// Writes to `fault` the first position whose index is outside [0, size) or whose priority (if given) is negative or
// not finite, or else -1.
void find_fault(const Change& change, cudaStream_t stream);

// Does find_fault, and with no fault makes the change. Of the priorities given for one index the largest wins.
void set_priorities(const Tree& tree, const Change& change, cudaStream_t stream);

// Maps each draw in [0, 1) to the slot at that point of the cumulative weight.
void sample(const Tree& tree, int64_t size, const double* draws, int64_t count, int64_t* indices, float* probabilities,
            cudaStream_t stream);

// The slots of the k highest priorities, highest first and ties by lower slot. `scratch` holds kTopkScratch + k words.
constexpr int64_t kTopkScratch = 1032;
void top_k(const float* priorities, int64_t size, int64_t k, int64_t* scratch, int64_t* indices, cudaStream_t stream);

void gather(void* rows, const void* storage, const int64_t* indices, int64_t count, int64_t row_bytes,
            cudaStream_t stream);

// Writes rows from slot `cursor` on, wrapping at `capacity`.
void insert(void* storage, const void* rows, int64_t cursor, int64_t capacity, int64_t count, int64_t row_bytes,
            cudaStream_t stream);

}  // namespace gear
