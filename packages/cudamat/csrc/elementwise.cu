// Elementwise arithmetic with broadcasting, and random fills.
#include "launch.cuh"

// A matrix, whose stride is 0 along an axis that is broadcast; or, with no data, a number.
struct Operand {
  const float* data;
  int64_t row_stride, col_stride;
  float number;
};

namespace {

// In the order of Operation in _native.py.
enum Operation {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kMaximum,
  kMinimum,
  kAbs,
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kSigmoid
};

// Memory sets the pace here, so one kernel with a branch that all threads share serves every operation.
__device__ float apply(int operation, float a, float b) {
  switch (operation) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kPower: return powf(a, b);
    case kMaximum: return a > b || a != a ? a : b;
    case kMinimum: return a < b || a != a ? a : b;
    case kAbs: return fabsf(a);
    case kExp: return expf(a);
    case kLog: return logf(a);
    case kSqrt: return sqrtf(a);
    case kTanh: return tanhf(a);
    case kSigmoid: return 1 / (1 + expf(-a));
    default: return a;
  }
}

__device__ float read(const Operand& operand, int64_t row, int64_t col) {
  return operand.data ? operand.data[row * operand.row_stride + col * operand.col_stride] : operand.number;
}

__global__ void map_kernel(int operation, Operand a, Operand b, float* out, int64_t size, int64_t cols) {
#pragma unroll 1
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    const int64_t row = cols == size ? 0 : i / cols, col = i - row * cols;
    out[i] = apply(operation, read(a, row, col), read(b, row, col));
  }
}

bool is_flat(const Operand& operand, int64_t cols) { return operand.row_stride == operand.col_stride * cols; }

// Each run of kTile values comes from kWarp multiply-with-carry generators, seeded from the key and their position.
// So the values depend on neither the GPU nor the launch shape.
constexpr int kDraws = 16, kTile = kWarp * kDraws;

__device__ uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

// Uniform on [0, 1). The state's low half is the value, and its high half the carry.
__device__ float draw(uint64_t& state, uint32_t multiplier) {
  state = uint64_t{multiplier} * static_cast<uint32_t>(state) + (state >> 32);
  return static_cast<float>(static_cast<uint32_t>(state ^ (state >> 32)) >> 8) * 0x1p-24f;
}

__global__ void random_kernel(const uint32_t* multipliers, int count, uint64_t key, bool normal, float* out,
                              int64_t size) {
  for (int64_t tile = warp_index(); tile * kTile < size; tile += warp_count()) {
    const uint64_t generator = tile * kWarp + lane();
    const uint32_t multiplier = multipliers[generator % count];
    uint64_t state = mix(key + generator * 0x9e3779b97f4a7c15u) >> 1 | 1;  // Not zero, and carry < multiplier.
#pragma unroll 1
    for (int64_t i = tile * kTile + lane(); i < size && i < (tile + 1) * kTile; i += kWarp) {
      const float first = draw(state, multiplier);
      out[i] = normal ? sqrtf(-2 * logf(1 - first)) * cospif(2 * draw(state, multiplier)) : first;  // Box-Muller.
    }
  }
}

}  // namespace

CM_API int cm_map(int operation, const Operand* a, const Operand* b, float* out, int64_t rows, int64_t cols,
                  cudaStream_t stream) {
  const int64_t size = rows * cols;
  if (size == 0) return 0;
  const int64_t width = is_flat(*a, cols) && is_flat(*b, cols) ? size : cols;  // One long row needs no division.
  map_kernel<<<blocks_for(size, kBlock), kBlock, 0, stream>>>(operation, *a, *b, out, size, width);
  return cudaGetLastError();
}

CM_API int cm_random(const uint32_t* multipliers, int count, uint64_t key, int normal, float* out, int64_t size,
                     cudaStream_t stream) {
  if (size == 0) return 0;
  random_kernel<<<blocks_for(size, kBlock * kDraws), kBlock, 0, stream>>>(multipliers, count, key, normal, out, size);
  return cudaGetLastError();
}
