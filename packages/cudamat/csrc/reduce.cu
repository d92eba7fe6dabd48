#include <cfloat>
#include <cmath>

#include "launch.cuh"
#include "reduce.h"

namespace {

// Loads that a thread has in flight at once.
constexpr int kBatch = 8;
constexpr int64_t kMostParts = 2048;
constexpr int64_t kManyLines = 4096, kShortRow = 48, kShortColumn = 128;

// A reducer folds batches of values into a float2 state, merges states, and turns the last into the result.
struct Sum {
  __device__ static float neutral() { return 0; }
  __device__ static float2 start() { return {0, 0}; }
  __device__ static float2 merge(float2 a, float2 b) { return {a.x + b.x, 0}; }
  __device__ static float result(float2 state) { return state.x; }
  __device__ static float2 fold(float2 state, const float (&values)[kBatch]) {
    float sum = 0;
    for (const float value : values) sum += value;
    return {state.x + sum, 0};
  }
};

struct Max {
  __device__ static float neutral() { return -INFINITY; }
  __device__ static float2 start() { return {-INFINITY, 0}; }
  __device__ static float2 merge(float2 a, float2 b) { return a.x > b.x || a.x != a.x ? a : b; }
  __device__ static float result(float2 state) { return state.x; }
  __device__ static float2 fold(float2 state, const float (&values)[kBatch]) {
    for (const float value : values) state = merge(state, {value, 0});
    return state;
  }
};

// The state is a shift, and the sum of exp(value - shift). The shift stays finite, so infinities make no NaN.
struct LogSumExp {
  __device__ static float neutral() { return -INFINITY; }
  __device__ static float2 start() { return {-FLT_MAX, 0}; }
  __device__ static float result(float2 state) { return state.x + logf(state.y); }
  __device__ static float2 merge(float2 a, float2 b) {
    const float shift = fmaxf(a.x, b.x);
    return {shift, a.y * __expf(a.x - shift) + b.y * __expf(b.x - shift)};
  }
  __device__ static float2 fold(float2 state, const float (&values)[kBatch]) {
    float shift = state.x;
    for (const float value : values) shift = fmaxf(shift, value);
    shift = fminf(shift, FLT_MAX);
    float sum = state.y * __expf(state.x - shift);
    for (const float value : values) sum += __expf(value - shift);
    return {shift, sum};
  }
};

// Folds line[k * stride] for k = first, first + kStep, ... below `end`.
template <typename R, int kStep>
__device__ float2 fold_line(const Reduction& job, const float* line, int64_t stride, int64_t first, int64_t end) {
  float2 state = R::start();
#pragma unroll 1
  for (int64_t k = first; k < end; k += kBatch * kStep) {
    const int left = static_cast<int>(min(end - k, int64_t{kBatch * kStep}));
    const float* at = line + k * stride;
    float values[kBatch], offsets[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      values[i] = i * kStep < left ? __ldg(at + i * kStep * stride) : 0;
      offsets[i] = i * kStep < left && job.offset ? __ldg(job.offset + k + i * kStep) : 0;
    }
    for (int i = 0; i < kBatch; ++i)
      values[i] = i * kStep < left ? fmaf(job.scale, values[i], offsets[i]) : R::neutral();
    state = R::fold(state, values);
  }
  return state;
}

template <typename R>
__device__ float2 merge_warp(float2 state) {
  for (int step = kWarp / 2; step > 0; step /= 2) {
    state = R::merge(state, {__shfl_xor_sync(kAllLanes, state.x, step), __shfl_xor_sync(kAllLanes, state.y, step)});
  }
  return state;
}

template <typename R>
__device__ void finish(const Reduction& job, int64_t output, float2 state) {
  job.out[output] = job.out_scale * R::result(state) + (job.bias ? job.bias[output] : 0);
}

// gridDim.y is the number of parts that each output is split into.
template <typename R>
__device__ void deliver(const Reduction& job, int64_t output, float2 state, float2* scratch) {
  if (gridDim.y == 1) {
    finish<R>(job, output, state);
  } else {
    scratch[output * gridDim.y + blockIdx.y] = state;
  }
}

// A warp takes `span` columns of one row.
template <typename R>
__global__ void rows_kernel(Reduction job, int64_t span, float2* scratch) {
  const int64_t begin = blockIdx.y * span, end = min(begin + span, job.cols);
  for (int64_t row = warp_index(); row < job.rows; row += warp_count()) {
    const float2 state = merge_warp<R>(fold_line<R, kWarp>(job, job.matrix + row * job.cols, 1, begin + lane(), end));
    if (lane() == 0) deliver<R>(job, row, state, scratch);
  }
}

// A block takes `span` rows of kWarp neighbouring columns, so that each load of a warp is one cache line.
template <typename R>
__global__ void columns_kernel(Reduction job, int64_t span, float2* scratch) {
  __shared__ float2 states[kWarpsPerBlock][kWarp];
  const int warp = threadIdx.x / kWarp;
  const int64_t begin = blockIdx.y * span, end = min(begin + span, job.rows);
  for (int64_t first = int64_t{blockIdx.x} * kWarp; first < job.cols; first += int64_t{gridDim.x} * kWarp) {
    const int64_t col = first + lane();
    float2 state = R::start();
    if (col < job.cols) state = fold_line<R, kWarpsPerBlock>(job, job.matrix + col, job.cols, begin + warp, end);
    states[warp][lane()] = state;
    __syncthreads();
    if (warp == 0 && col < job.cols) {
      for (int other = 1; other < kWarpsPerBlock; ++other) state = R::merge(state, states[other][lane()]);
      deliver<R>(job, col, state, scratch);
    }
    __syncthreads();
  }
}

// A thread takes a whole line. For many short lines, the kernels above would spend their time merging.
template <typename R>
__global__ void short_lines_kernel(Reduction job, int64_t outputs, int64_t length) {
  const int64_t between = job.axis == 1 ? job.cols : 1, within = job.axis == 1 ? 1 : job.cols;
  for (int64_t output = thread_index(); output < outputs; output += thread_count()) {
    finish<R>(job, output, fold_line<R, 1>(job, job.matrix + output * between, within, 0, length));
  }
}

// A warp merges the parts of one output.
template <typename R>
__global__ void parts_kernel(Reduction job, int64_t outputs, int parts, const float2* scratch) {
  for (int64_t output = warp_index(); output < outputs; output += warp_count()) {
    float2 state = R::start();
#pragma unroll 1
    for (int part = lane(); part < parts; part += kWarp) state = R::merge(state, scratch[output * parts + part]);
    state = merge_warp<R>(state);
    if (lane() == 0) finish<R>(job, output, state);
  }
}

template <typename R>
int launch(const Reduction& job, float2* scratch, cudaStream_t stream) {
  const bool by_row = job.axis == 1;
  const int64_t outputs = by_row ? job.rows : job.cols, length = by_row ? job.cols : job.rows;
  if (outputs == 0) return 0;
  if (outputs >= kManyLines && length <= (by_row ? kShortRow : kShortColumn)) {
    short_lines_kernel<R><<<blocks_for(outputs, kBlock), kBlock, 0, stream>>>(job, outputs, length);
    return cudaGetLastError();
  }
  // Enough parts to fill a large GPU, each of at least four batches per thread, and no more than scratch holds.
  const int64_t shortest_span = 4 * kBatch * (by_row ? kWarp : kWarpsPerBlock);
  const int64_t room = by_row ? kScratchParts / 8 / outputs : kScratchParts / kWarp / divide_up(outputs, kWarp);
  const int64_t most = room < 1 ? 1 : room < kMostParts ? room : kMostParts;
  const int64_t span = divide_up(divide_up(length ? length : 1, most), shortest_span) * shortest_span;
  const int parts = length ? static_cast<int>(divide_up(length, span)) : 1;
  if (by_row) {
    rows_kernel<R><<<dim3(blocks_for(outputs, kWarpsPerBlock), parts), kBlock, 0, stream>>>(job, span, scratch);
  } else {
    columns_kernel<R><<<dim3(blocks_for(outputs, kWarp), parts), kBlock, 0, stream>>>(job, span, scratch);
  }
  CM_TRY(cudaGetLastError());
  if (parts > 1)
    parts_kernel<R><<<blocks_for(outputs, kWarpsPerBlock), kBlock, 0, stream>>>(job, outputs, parts, scratch);
  return cudaGetLastError();
}

}  // namespace

int reduce(Reducer reducer, Reduction job, float2* scratch, cudaStream_t stream) {
  switch (reducer) {
    case kSum: return launch<Sum>(job, scratch, stream);
    case kMax: return launch<Max>(job, scratch, stream);
    case kLogSumExp: return launch<LogSumExp>(job, scratch, stream);
  }
  return cudaErrorInvalidValue;
}

// `sign` -1 turns the maximum into the minimum.
CM_API int cm_reduce(int reducer, const float* matrix, int64_t rows, int64_t cols, int axis, float sign, float* out,
                     cudaStream_t stream) {
  const Reduction job{matrix, rows, cols, axis, sign, nullptr, sign, nullptr, out};
  return with_scratch(stream,
                      [&](float2* scratch) { return reduce(static_cast<Reducer>(reducer), job, scratch, stream); });
}
