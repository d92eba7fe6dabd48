// Warp-per-item launches, and a kernel that copies rows of any type between two arrays.
#pragma once

#include <cudakit/check.h>

namespace cudakit {

constexpr int kWarp = 32;
constexpr int kBlock = 256;
constexpr unsigned kAllLanes = 0xffffffffu;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t warp_index() { return thread_index() / kWarp; }
__device__ inline int lane_index() { return threadIdx.x % kWarp; }

// The warp's sum, in every lane.
template <typename T>
__device__ T warp_sum(T value) {
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// The sum over this lane and those below it.
template <typename T>
__device__ T warp_scan(T value) {
  for (int step = 1; step < kWarp; step *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, step);
    if (lane_index() >= step) value += below;
  }
  return value;
}

// Starts at least `threads` threads, in whole blocks of kBlock; for none, does nothing.
template <typename... Params, typename... Args>
void launch(const char* name, void (*kernel)(Params...), int64_t threads, cudaStream_t stream, Args... args) {
  if (threads == 0) return;
  const int64_t blocks = ceil_div(threads, kBlock);
  require(blocks <= INT32_MAX, name, ": the input is too large for one launch; split it");
  kernel<<<static_cast<unsigned>(blocks), kBlock, 0, stream>>>(args...);
  check_launch(name);
}

// Row `from` of the source goes to row `to` of the target. A negative `from` writes zeros.
struct RowPair {
  int64_t to;
  int64_t from;
};

namespace detail {

constexpr int kWordsPerLane = 4;  // Loads in flight for each lane: what hides the latency of PCIe.
constexpr int kWordsPerWarp = kWordsPerLane * kWarp;

template <typename Word, typename Map>
__global__ void copy_rows(Word* __restrict__ target, const Word* __restrict__ source, int64_t rows, int64_t words,
                          Map map) {
  const int64_t pieces = ceil_div(words, kWordsPerWarp);
  const int64_t row = warp_index() / pieces;
  if (row >= rows) return;
  const RowPair pair = map(row);
  const int64_t first = (warp_index() - row * pieces) * kWordsPerWarp + lane_index();
  Word held[kWordsPerLane] = {};
  for (int i = 0; i < kWordsPerLane; ++i) {
    if (pair.from >= 0 && first + i * kWarp < words) held[i] = source[pair.from * words + first + i * kWarp];
  }
  for (int i = 0; i < kWordsPerLane; ++i) {
    if (first + i * kWarp < words) target[pair.to * words + first + i * kWarp] = held[i];
  }
}

}  // namespace detail

// Copies the rows map(0) to map(rows - 1), in the widest words that the addresses allow.
// Either array may be pinned host memory.
template <typename Map>
void copy_rows(void* target, const void* source, int64_t rows, int64_t row_bytes, Map map, cudaStream_t stream) {
  const auto copy_as = [&](auto word) {
    using Word = decltype(word);
    const int64_t words = row_bytes / sizeof(Word);
    launch("copy_rows", detail::copy_rows<Word, Map>, rows * ceil_div(words, detail::kWordsPerWarp) * kWarp, stream,
           static_cast<Word*>(target), static_cast<const Word*>(source), rows, words, map);
  };
  const auto alignment = reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source) | row_bytes;
  if (alignment % sizeof(uint4) == 0) {
    copy_as(uint4{});
  } else if (alignment % sizeof(uint32_t) == 0) {
    copy_as(uint32_t{});
  } else {
    copy_as(uint8_t{});
  }
}

}  // namespace cudakit
