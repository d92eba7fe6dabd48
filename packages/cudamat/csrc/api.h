// What every entry point has in common. Matrices are dense and row-major, and Python has checked their shapes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// An entry point returns 0, a cudaError_t, or a cublasStatus_t with its sign flipped.
#ifdef _WIN32
#define CM_API extern "C" __declspec(dllexport)
#else
#define CM_API extern "C" __attribute__((visibility("default")))
#endif

#define CM_TRY(call)                                \
  do {                                              \
    if (const int status_ = (call)) return status_; \
  } while (false)

constexpr int kMaxDevices = 256;

CM_API int cm_allocate(int64_t bytes, void** pointer, cudaStream_t stream);
