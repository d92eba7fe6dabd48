// Tensor checks and device selection for operators on LibTorch's stable ABI. For .cpp files: nvcc need not parse it.
#pragma once

#include <cudakit/check.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <initializer_list>
#include <tuple>
#include <vector>

namespace cudakit {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Library = torch::stable::detail::StableLibrary;

// What this library was compiled with: the CUDA version, the SMs with SASS and the SMs with PTX.
inline std::tuple<std::string, std::string, std::string> build_facts() {
  return {text(CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10), CUDAKIT_SM, CUDAKIT_PTX};
}

template <typename Sizes>
std::string shape_text(const Sizes& sizes) {
  std::string listed;
  for (const int64_t size : sizes) listed += text(listed.empty() ? "" : ", ", size);
  return text("[", listed, "]");
}

// The bytes in one step along the first dimension of a contiguous tensor.
inline int64_t row_bytes(const Tensor& tensor, const char* name) {
  const auto sizes = tensor.sizes();
  require(!sizes.empty(), name, " needs at least one dimension");
  int64_t bytes = tensor.element_size();
  for (size_t i = 1; i < sizes.size(); ++i) bytes *= sizes[i];
  return bytes;
}

inline void require_same_rows(const Tensor& tensor, const char* name, const Tensor& model) {
  const auto ours = tensor.sizes(), theirs = model.sizes();
  require(tensor.scalar_type() == model.scalar_type(), name, " must have dtype ", toString(model.scalar_type()),
          ", not ", toString(tensor.scalar_type()));
  if (ours.empty() || theirs.empty() || !std::equal(ours.begin() + 1, ours.end(), theirs.begin() + 1, theirs.end())) {
    reject(name, " has shape ", shape_text(ours), ", whose rows differ from those of ", shape_text(theirs));
  }
}

// One operator call: makes a GPU current until the call ends, and hands out pointers that are safe to use on it.
// Only pointers and the stream cross from PyTorch, so its CUDA version need not be ours.
class GpuCall {
 public:
  GpuCall(int64_t device, int64_t stream)
      : stream(reinterpret_cast<cudaStream_t>(stream)), device_(static_cast<int>(device)), guard_(device_) {
    check(cudaSetDevice(device_), "selecting the GPU");  // A new thread has no current context yet.
  }

  GpuCall(const Tensor& tensor, const char* name, int64_t stream) : GpuCall(device_of(tensor, name), stream) {}

  void* bytes(const Tensor& tensor, const char* name) const {
    const int device = device_of(tensor, name);
    require(device == device_, name, " is on cuda:", device, " but must be on cuda:", device_);
    require(tensor.is_contiguous(), name, " must be contiguous: call .contiguous() on it");
    return tensor.data_ptr();
  }

  template <typename T = void>
  T* array(const Tensor& tensor, const char* name, ScalarType dtype, std::initializer_list<int64_t> shape) const {
    const auto sizes = tensor.sizes();
    require(tensor.scalar_type() == dtype, name, " must have dtype ", toString(dtype), ", not ",
            toString(tensor.scalar_type()));
    if (!std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end())) {
      reject(name, " must have shape ", shape_text(shape), ", not ", shape_text(sizes));
    }
    return static_cast<T*>(bytes(tensor, name));
  }

  const cudaStream_t stream;

 private:
  static int device_of(const Tensor& tensor, const char* name) {
    require(tensor.is_cuda(), name, " must be on a CUDA device");
    return tensor.get_device_index();
  }

  const int device_;
  const torch::stable::accelerator::DeviceGuard guard_;
};

}  // namespace cudakit
