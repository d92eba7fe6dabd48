// Filling, pooling and scattering rows.
#pragma once

#include "common.cuh"

namespace sok::kernels {
namespace {

// A row's first value depends only on the seed and its id: not on the order of arrival, the rank or the back end.
__global__ void initialize_kernel(Rows rows, int64_t first_row, int64_t count, Initializer initializer) {
  if (row_item() >= count) return;
  const int64_t row = first_row + row_item();
  const uint64_t base = mix(rows.ids[row] ^ mix(initializer.seed + kGolden));
  for (int64_t column = threadIdx.x; column < rows.dim; column += blockDim.x) {
    const auto bits = static_cast<uint32_t>(mix(base + (column + 1) * kGolden) >> 40);
    rows.weights[row * rows.dim + column] = (static_cast<float>(bits) * 0x1p-23f - 1.0f) * initializer.scale;
    if (rows.state) rows.state[row * rows.dim + column] = initializer.state;
  }
}

template <int N>
__global__ void pool_kernel(const Pack<N>* __restrict__ source, int64_t packs, const int64_t* __restrict__ rows,
                            Bags bags, Pack<N>* __restrict__ out) {
  const int64_t bag = row_item();
  if (bag >= bags.count) return;
  const int64_t begin = bags.offsets ? bags.offsets[bag] : bag;
  const int64_t end = bags.offsets ? bags.offsets[bag + 1] : bag + 1;
  const float weight = bags.mean ? 1.0f / static_cast<float>(end - begin) : 1.0f;
  for (int64_t column = threadIdx.x; column < packs; column += blockDim.x) {
    Pack<N> sum{};
#pragma unroll 4
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = rows[i];
      Pack<N> value{};
      if (row >= 0) value = source[row * packs + column];
      sum.add(value, weight);
    }
    out[bag * packs + column] = sum;
  }
}

// The transpose of pooling, for distinct rows: out[rows[i]] is id i's share of its bag's row in `source`.
__global__ void spread_kernel(const float* source, int64_t dim, const int64_t* rows, Bags bags, float* out) {
  const int64_t i = row_item();
  if (i >= bags.ids) return;
  const Member member = member_of(bags, i);
  for (int64_t column = threadIdx.x; column < dim; column += blockDim.x)
    out[rows[i] * dim + column] = source[member.bag * dim + column] * member.weight;
}

template <int N>
void launch_pool(const float* source, int64_t dim, const int64_t* rows, Bags bags, float* out, cudaStream_t stream) {
  const RowLaunch launch(bags.count, dim / N);
  pool_kernel<<<launch.grid, launch.block, 0, stream>>>(reinterpret_cast<const Pack<N>*>(source), dim / N, rows, bags,
                                                        reinterpret_cast<Pack<N>*>(out));
}

}  // namespace

cudaError_t initialize(Rows rows, int64_t first_row, int64_t count, Initializer initializer, cudaStream_t stream) {
  const RowLaunch launch(count, rows.dim);
  initialize_kernel<<<launch.grid, launch.block, 0, stream>>>(rows, first_row, count, initializer);
  return cudaGetLastError();
}

cudaError_t pool(const float* source, int64_t dim, const int64_t* rows, Bags bags, float* out, cudaStream_t stream) {
  (packs_of_four(dim, source, out) ? launch_pool<4> : launch_pool<1>)(source, dim, rows, bags, out, stream);
  return cudaGetLastError();
}

cudaError_t spread(const float* source, int64_t dim, const int64_t* rows, Bags bags, float* out, cudaStream_t stream) {
  const RowLaunch launch(bags.ids, (dim + 3) / 4);
  spread_kernel<<<launch.grid, launch.block, 0, stream>>>(source, dim, rows, bags, out);
  return cudaGetLastError();
}

}  // namespace sok::kernels
