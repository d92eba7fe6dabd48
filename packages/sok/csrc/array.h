// A contiguous array on a GPU: our own, or one borrowed through DLPack.
#pragma once

#include <string>
#include <vector>

#include "runtime.h"

namespace sok {

using Shape = std::vector<int64_t>;

// DLPack's description of an element.
struct DType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;

  static DType named(const std::string& name);
  std::string name() const;
};

constexpr DType kInt64{0, 64, 1};
constexpr DType kFloat32{2, 32, 1};

class Array {
 public:
  static Array empty(Shape shape, DType dtype, int device, cudaStream_t stream);
  static Array upload(const void* host, Shape shape, DType dtype, int device, cudaStream_t stream);
  void download(void* host) const;

  // `managed` is a DLManagedTensor. borrow() takes no ownership: the tensor must outlive the array.
  static Array borrow(const void* managed);
  void* lend() const;
  static void release(void* managed);

  // The writer calls the first, and each reader the second. For a borrowed array, ordering is its owner's job.
  void written_on(cudaStream_t stream) const;
  void read_on(cudaStream_t stream) const;
  void read_anywhere() const;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  int64_t row_bytes() const;
  int64_t bytes() const { return shape.empty() ? row_bytes() : shape[0] * row_bytes(); }

  void* data;
  Shape shape;
  DType dtype;
  int device;

 private:
  struct Memory;
  std::shared_ptr<Memory> memory_;
};

}  // namespace sok
