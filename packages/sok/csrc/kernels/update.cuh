// The backward pass. Repeated ids are merged by counting, not by sorting:
//
//   tally    each occurrence takes a ticket from its row's counter
//   reserve  the holder of ticket 0 reserves room for the row's list of members
//   enlist   each occurrence writes its bag into that list; every kChunk-th one also posts a chunk
//   apply    a chunk sums its members' gradients and steps the row
//
// A row with more than kChunk members would hold up the whole launch, so its chunks add into a partial sum that one
// last kernel applies. No gradient is ever expanded to a row for each id, and each row is written once.
#pragma once

#include "common.cuh"

namespace sok::kernels {
namespace {

__global__ void tally_kernel(Tally* tallies, const int64_t* rows, int64_t count, Merge merge) {
  const int64_t i = flat_item();
  if (i < count) merge.tickets[i] = take_ticket(&tallies[rows[i]].count);
}

// Reserves `amount` units for each thread of the block with one global atomic. Every thread must call it.
__device__ inline uint32_t reserve(uint32_t* cursor, uint32_t amount) {
  __shared__ uint32_t total, base;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  const uint32_t offset = amount ? atomicAdd(&total, amount) : 0;
  __syncthreads();
  if (threadIdx.x == 0) base = atomicAdd(cursor, total);
  __syncthreads();
  return base + offset;
}

__global__ void reserve_kernel(Tally* tallies, const int64_t* rows, int64_t count, Merge merge) {
  const int64_t i = flat_item();
  Tally* tally = i < count && merge.tickets[i] == 0 ? tallies + rows[i] : nullptr;
  const uint32_t start = reserve(&merge.cursors[0], tally ? tally->count : 0);
  if (tally) tally->start = start;
}

__global__ void enlist_kernel(const Tally* tallies, const int64_t* rows, Bags bags, Merge merge) {
  const int64_t i = flat_item();
  const bool posts = i < bags.ids && merge.tickets[i] % kChunk == 0;
  const uint32_t chunk = reserve(&merge.cursors[1], posts);
  if (i >= bags.ids) return;
  const Tally tally = tallies[rows[i]];
  const uint32_t ticket = merge.tickets[i];
  merge.members[tally.start + ticket] = member_of(bags, i);
  if (!posts) return;
  // Lists longer than kChunk start more than kChunk apart, so each gets a partial sum of its own.
  const int32_t partial = tally.count > kChunk ? static_cast<int32_t>(tally.start / kChunk) : -1;
  if (partial >= 0 && ticket == 0) merge.hot_rows[partial] = rows[i] + 1;
  merge.chunks[chunk] = {rows[i], tally.start + ticket, partial, min(tally.count - ticket, uint32_t{kChunk})};
}

template <int N>
__device__ inline void step_pack(Rows rows, int64_t pack, Pack<N> grad, Step step) {
  Pack<N> weights = reinterpret_cast<Pack<N>*>(rows.weights)[pack];
  if (rows.state) {
    Pack<N> state = reinterpret_cast<Pack<N>*>(rows.state)[pack];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      state.at[i] += grad.at[i] * grad.at[i];
      grad.at[i] = __fdividef(grad.at[i], sqrtf(state.at[i]) + step.epsilon);
    }
    reinterpret_cast<Pack<N>*>(rows.state)[pack] = state;
  }
  weights.add(grad, -step.learning_rate);
  reinterpret_cast<Pack<N>*>(rows.weights)[pack] = weights;
}

template <int N>
__global__ void apply_kernel(Rows rows, Tally* tallies, const Pack<N>* __restrict__ grad, Step step, Merge merge) {
  const int64_t packs = rows.dim / N, chunks = merge.cursors[1];
  for (int64_t item = row_item(); item < chunks; item += int64_t{gridDim.x} * blockDim.y) {
    const Chunk chunk = merge.chunks[item];
    if (threadIdx.x == 0) tallies[chunk.row].count = 0;
    for (int64_t column = threadIdx.x; column < packs; column += blockDim.x) {
      Pack<N> sum{};
#pragma unroll 4
      for (uint32_t i = 0; i < chunk.length; ++i) {
        const Member member = merge.members[chunk.begin + i];
        const Pack<N> value = grad[member.bag * packs + column];
        sum.add(value, member.weight);
      }
      if (chunk.partial < 0) {
        step_pack(rows, chunk.row * packs + column, sum, step);
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) atomicAdd(merge.partials + chunk.partial * rows.dim + column * N + i, sum.at[i]);
      }
    }
  }
}

__global__ void apply_partials_kernel(Rows rows, int64_t count, Step step, Merge merge) {
  const int64_t partial = row_item();
  const int64_t row = partial < count ? merge.hot_rows[partial] - 1 : -1;
  if (row < 0) return;
  for (int64_t column = threadIdx.x; column < rows.dim; column += blockDim.x)
    step_pack(rows, row * rows.dim + column, Pack<1>{merge.partials[partial * rows.dim + column]}, step);
}

// Only the GPU knows the number of chunks, so a grid of bounded size strides over them.
template <int N>
void launch_apply(Rows rows, Tally* tallies, int64_t ids, const float* grad, Step step, Merge merge,
                  cudaStream_t stream) {
  constexpr unsigned kMaxBlocks = 8192;
  const RowLaunch launch(ids, rows.dim / N);
  apply_kernel<<<launch.grid < kMaxBlocks ? launch.grid : kMaxBlocks, launch.block, 0, stream>>>(
      rows, tallies, reinterpret_cast<const Pack<N>*>(grad), step, merge);
}

}  // namespace

cudaError_t update(Rows table, Tally* tallies, const int64_t* rows, Bags bags, const float* grad, Step step,
                   Merge merge, cudaStream_t stream) {
  const unsigned blocks = blocks_for(bags.ids);
  tally_kernel<<<blocks, kThreads, 0, stream>>>(tallies, rows, bags.ids, merge);
  reserve_kernel<<<blocks, kThreads, 0, stream>>>(tallies, rows, bags.ids, merge);
  enlist_kernel<<<blocks, kThreads, 0, stream>>>(tallies, rows, bags, merge);
  const auto apply = packs_of_four(table.dim, grad) ? launch_apply<4> : launch_apply<1>;
  apply(table, tallies, bags.ids, grad, step, merge, stream);
  const RowLaunch launch(partial_count(bags.ids), (table.dim + 3) / 4);
  apply_partials_kernel<<<launch.grid, launch.block, 0, stream>>>(table, partial_count(bags.ids), step, merge);
  return cudaGetLastError();
}

}  // namespace sok::kernels
