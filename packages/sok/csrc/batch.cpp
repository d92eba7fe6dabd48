#include "batch.h"

#include <stdexcept>

namespace sok {

kernels::Bags Batch::bags() const {
  const int64_t count = offsets ? offsets->shape[0] - 1 : size();
  if (size() > kernels::kMaxBatch || count > kernels::kMaxBatch)
    throw std::invalid_argument("a batch must have fewer than 2**30 ids and bags: split it");
  return {offsets ? offsets->as<int64_t>() : nullptr, count, size(), mean};
}

kernels::Report read_report(const Operation& operation, const kernels::Report* report) {
  kernels::Report host;
  operation.copy_and_wait(&host, report, sizeof host);
  if (host.bad_offsets) throw std::invalid_argument("offsets must start at 0, never decrease and end at len(ids)");
  return host;
}

std::tuple<Array, Array, Shape> route(const Batch& batch, uint32_t ranks, cudaStream_t caller) {
  const kernels::Bags bags = batch.bags();
  const int64_t* ids = batch.ids.as<int64_t>();
  const Array grouped = Array::empty({batch.size()}, kInt64, batch.ids.device, caller);
  const Array positions = Array::empty({batch.size()}, kInt64, batch.ids.device, caller);
  Operation operation(Lane::shared(batch.ids.device), caller, "sok.route");
  const auto report = operation.zeros<kernels::Report>(1);
  const auto counters = operation.zeros<uint32_t>(ranks);
  check(kernels::count_owners(ids, bags, ranks, counters.get(), positions.as<int64_t>(), report.get(),
                              operation.stream),
        "counting each rank's ids");
  read_report(operation, report.get());

  std::vector<uint32_t> host(ranks);
  operation.copy_and_wait(host.data(), counters.get(), ranks * sizeof(uint32_t));
  const Shape counts(host.begin(), host.end());
  for (uint32_t rank = 0; rank < ranks; ++rank) host[rank] = rank ? host[rank - 1] + counts[rank - 1] : 0;
  operation.copy(counters.get(), host.data(), ranks * sizeof(uint32_t));
  check(kernels::group_by_owner(ids, batch.size(), ranks, counters.get(), positions.as<int64_t>(),
                                grouped.as<int64_t>(), operation.stream),
        "grouping ids by rank");
  operation.finish();
  grouped.written_on(caller);
  positions.written_on(caller);
  return {grouped, positions, counts};
}

void pool(const Array& vectors, const Batch& positions, const Array& out, cudaStream_t caller) {
  Operation operation(Lane::shared(out.device), caller, "sok.pool");
  check(kernels::pool(vectors.as<float>(), out.shape[1], positions.ids.as<int64_t>(), positions.bags(), out.as<float>(),
                      operation.stream),
        "pooling");
  operation.finish();
  out.written_on(caller);
}

Array spread(const Array& grad, const Batch& positions, cudaStream_t caller) {
  const Array out = Array::empty({positions.size(), grad.shape[1]}, kFloat32, grad.device, caller);
  Operation operation(Lane::shared(grad.device), caller, "sok.spread");
  check(kernels::spread(grad.as<float>(), grad.shape[1], positions.ids.as<int64_t>(), positions.bags(), out.as<float>(),
                        operation.stream),
        "spreading gradients");
  operation.finish();
  out.written_on(caller);
  return out;
}

}  // namespace sok
