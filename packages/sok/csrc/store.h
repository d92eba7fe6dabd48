// The rows of one table on one GPU, and the hash index that finds them.
#pragma once

#include <atomic>

#include "batch.h"

namespace sok {

class Store {
 public:
  Store(int64_t dim, int64_t capacity, bool stateful, kernels::Initializer initializer, int device);
  ~Store();

  int64_t size() const { return size_; }
  int64_t capacity() const { return capacity_; }

  void lookup(const Batch& batch, bool insert, const Array& out, cudaStream_t caller);
  void update(const Batch& batch, const Array& grad, kernels::Step step, cudaStream_t caller);

  // Overwrites the rows of distinct ids. `state` is given exactly when the store has one.
  void assign(const Array& ids, const Array& weights, const std::optional<Array>& state, cudaStream_t caller);

  // Copies the first `count` rows to the host.
  void download(int64_t count, int64_t* ids, float* weights, float* state);

 private:
  struct Storage {
    Owned<kernels::Slot> slots;
    Owned<kernels::Tally> tallies;
    Owned<int64_t> ids;
    Owned<float> weights;
    Owned<float> state;
    uint64_t mask;

    kernels::Index index() const { return {slots.get(), mask}; }
  };

  kernels::Rows rows() const { return {storage_.ids.get(), storage_.weights.get(), storage_.state.get(), dim_}; }
  Operation::Scratch<int64_t> resolve(const Operation& operation, const Batch& batch, bool insert);
  void reserve(const Operation& operation, int64_t capacity);

  const int64_t dim_;
  const bool stateful_;
  const kernels::Initializer initializer_;
  Lane lane_;
  Storage storage_{};
  std::atomic<int64_t> size_{0};
  std::atomic<int64_t> capacity_{0};
};

}  // namespace sok
