// A ragged batch of ids, and the steps of a sharded lookup that need no table.
//
// The Python layer has checked dtypes, shapes and devices by now. The values of the offsets are checked here.
#pragma once

#include <optional>
#include <tuple>

#include "array.h"
#include "kernels/kernels.h"

namespace sok {

struct Batch {
  Array ids;
  std::optional<Array> offsets;
  bool mean;

  int64_t size() const { return ids.shape[0]; }
  kernels::Bags bags() const;
};

// Waits for a kernel's report, and throws if it found bad offsets.
kernels::Report read_report(const Operation& operation, const kernels::Report* report);

// The ids grouped by owner, each id's position in that order, and how many each rank owns.
std::tuple<Array, Array, Shape> route(const Batch& batch, uint32_t ranks, cudaStream_t caller);

// In these two, `positions.ids` comes from route(), which has checked the offsets.
void pool(const Array& vectors, const Batch& positions, const Array& out, cudaStream_t caller);
Array spread(const Array& grad, const Batch& positions, cudaStream_t caller);

}  // namespace sok
