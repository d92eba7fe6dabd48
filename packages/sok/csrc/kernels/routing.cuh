// Laying a batch's ids out by the rank that owns them.
#pragma once

#include "common.cuh"

namespace sok::kernels {
namespace {

// Not the index's hash, or each rank's ids would crowd into a fraction of its slots.
__device__ inline uint32_t owner_of(int64_t id, uint32_t ranks) {
  return static_cast<uint32_t>(mix(id + kGolden) >> 32) % ranks;
}

__global__ void count_owners_kernel(const int64_t* ids, Bags bags, uint32_t ranks, uint32_t* counts,
                                    int64_t* positions, Report* report) {
  const int64_t i = flat_item();
  check_offset(bags, i, report);
  if (i < bags.ids) positions[i] = take_ticket(counts + owner_of(ids[i], ranks));
}

__global__ void group_by_owner_kernel(const int64_t* ids, int64_t count, uint32_t ranks, const uint32_t* starts,
                                      int64_t* positions, int64_t* grouped) {
  const int64_t i = flat_item();
  if (i >= count) return;
  positions[i] += starts[owner_of(ids[i], ranks)];
  grouped[positions[i]] = ids[i];
}

}  // namespace

cudaError_t count_owners(const int64_t* ids, Bags bags, uint32_t ranks, uint32_t* counts, int64_t* positions,
                         Report* report, cudaStream_t stream) {
  count_owners_kernel<<<blocks_to_check(bags), kThreads, 0, stream>>>(ids, bags, ranks, counts, positions, report);
  return cudaGetLastError();
}

cudaError_t group_by_owner(const int64_t* ids, int64_t count, uint32_t ranks, const uint32_t* starts,
                           int64_t* positions, int64_t* grouped, cudaStream_t stream) {
  group_by_owner_kernel<<<blocks_for(count), kThreads, 0, stream>>>(ids, count, ranks, starts, positions, grouped);
  return cudaGetLastError();
}

}  // namespace sok::kernels
