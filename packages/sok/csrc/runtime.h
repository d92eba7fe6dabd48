// Errors, devices, streams and memory: the CUDA runtime behind RAII.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <mutex>

namespace sok {

// Throws std::bad_alloc when the GPU is out of memory and std::runtime_error for any other failure.
void check(cudaError_t status, const char* action);

int device_count();  // 0 with no driver or no GPU

// The given device, or the current one for a negative number. Throws with the cause if it cannot be used.
int usable_device(int device);

// Makes a device current for a scope. It never throws, so destructors can use it.
class OnDevice {
 public:
  explicit OnDevice(int device) noexcept;
  OnDevice(const OnDevice&) = delete;
  ~OnDevice();

  cudaError_t status;

 private:
  int previous_ = -1;
};

template <auto destroy>
struct Destroy {
  template <class T>
  void operator()(T* handle) const noexcept {
    if (destroy(handle) != cudaSuccess) cudaGetLastError();
  }
};

using Event = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;
Event make_event();

// Long-lived memory on the current device. Freeing it waits for the device.
template <class T>
using Owned = std::unique_ptr<T, Destroy<cudaFree>>;

template <class T>
Owned<T> allocate(int64_t count) {
  void* data = nullptr;
  check(cudaMalloc(&data, count * sizeof(T)), "allocating table memory");
  return Owned<T>(static_cast<T*>(data));
}

// Short-lived memory from sok's own pool, valid in the order of `stream`.
void* allocate_async(int device, int64_t bytes, cudaStream_t stream);

// Puts the calls on one object in order, whichever threads and streams they come from.
class Lane {
 public:
  explicit Lane(int device);
  static Lane& shared(int device);  // for calls that belong to no object

  const int device;

 private:
  friend class Operation;
  std::mutex mutex_;
  std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>> stream_;  // only with SOK_COMPILE_ASYNC
  Event event_;
};

// One call's turn in a lane. Its work starts after what the caller's stream holds, and that stream waits for it.
class Operation {
 public:
  Operation(Lane& lane, cudaStream_t caller, const char* name);
  ~Operation();

  struct FreeAsync {
    cudaStream_t stream;
    void operator()(void* data) const noexcept;
  };
  template <class T>
  using Scratch = std::unique_ptr<T, FreeAsync>;

  template <class T>
  Scratch<T> scratch(int64_t count) const {
    return {static_cast<T*>(allocate_async(lane_.device, count * sizeof(T), stream)), {stream}};
  }

  template <class T>
  Scratch<T> zeros(int64_t count) const {
    auto memory = scratch<T>(count);
    fill(memory.get(), 0, count * sizeof(T));
    return memory;
  }

  void fill(void* target, int byte, int64_t bytes) const;
  void copy(void* target, const void* source, int64_t bytes) const;
  void copy_and_wait(void* target, const void* source, int64_t bytes) const;

  // Hands the result to the caller's stream. Without it the destructor does so, but cannot report a failure.
  void finish();

  const cudaStream_t stream;

 private:
  cudaError_t hand_back() noexcept;

  Lane& lane_;
  const cudaStream_t caller_;
  const std::lock_guard<std::mutex> lock_;
  const OnDevice on_device_;
  bool finished_ = false;
};

}  // namespace sok
