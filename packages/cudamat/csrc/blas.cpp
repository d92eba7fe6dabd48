// Products and transposes, by cuBLAS. It is column-major, so it sees each of our matrices as its transpose.
#include <cublas_v2.h>

#include <mutex>

#include "api.h"

namespace {

constexpr float kOne = 1, kZero = 0;

// Runs `call` with the current device's handle, bound to `stream`.
template <typename Call>
int with_handle(cudaStream_t stream, Call call) {
  static std::mutex mutex;
  static cublasHandle_t handles[kMaxDevices];
  int device;
  CM_TRY(cudaGetDevice(&device));
  if (device >= kMaxDevices) return cudaErrorInvalidDevice;
  const std::lock_guard lock(mutex);
  if (!handles[device]) {
    cublasHandle_t created;
    CM_TRY(-cublasCreate(&created));
    handles[device] = created;
  }
  CM_TRY(-cublasSetStream(handles[device], stream));
  return -call(handles[device]);
}

cublasOperation_t operation(int transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

// out (m x n) = a (m x k) times b (k x n), where an operand may be stored transposed.
CM_API int cm_dot(const float* a, int transpose_a, const float* b, int transpose_b, float* out, int64_t m, int64_t n,
                  int64_t k, cudaStream_t stream) {
  if (m == 0 || n == 0) return 0;
  if (k == 0) return cudaMemsetAsync(out, 0, m * n * sizeof(float), stream);
  return with_handle(stream, [&](cublasHandle_t handle) {
    return cublasSgemm_64(handle, operation(transpose_b), operation(transpose_a), n, m, k, &kOne, b,
                          transpose_b ? k : n, a, transpose_a ? m : k, &kZero, out, n);
  });
}

CM_API int cm_transpose(const float* in, float* out, int64_t rows, int64_t cols, cudaStream_t stream) {
  if (rows == 0 || cols == 0) return 0;
  return with_handle(stream, [&](cublasHandle_t handle) {
    return cublasSgeam_64(handle, CUBLAS_OP_T, CUBLAS_OP_N, rows, cols, &kOne, in, cols, &kZero, out, rows, out, rows);
  });
}
