// The router's operators.
#include "router.h"

#include <cudakit/torch.h>

namespace {

using cudakit::GpuCall;
using cudakit::require;
using cudakit::ScalarType;
using cudakit::Tensor;

void route(Tensor scores, Tensor queue, Tensor experts, Tensor slots, Tensor choices, Tensor demand, int64_t stream) {
  const GpuCall call(scores, "scores", stream);
  require(scores.dim() == 2 && experts.dim() == 2 && choices.dim() == 2, "scores, experts and choices must be 2-D");
  const int64_t tokens = scores.size(0), count = scores.size(1), k = experts.size(1), capacity = choices.size(1);
  require(1 <= k && k <= count && count <= INT32_MAX, "cannot choose ", k, " of ", count, " experts");
  const brt::Assignment result{call.array<int64_t>(experts, "experts", ScalarType::Long, {tokens, k}),
                               call.array<int64_t>(slots, "slots", ScalarType::Long, {tokens, k}),
                               call.array<int64_t>(choices, "choices", ScalarType::Long, {count, capacity}),
                               call.array<int64_t>(demand, "demand", ScalarType::Long, {count})};
  brt::route(call.array<float>(scores, "scores", ScalarType::Float, {tokens, count}), tokens, static_cast<int>(count),
             static_cast<int>(k), capacity, call.array<int>(queue, "queue", ScalarType::Int, {tokens, k}), result,
             call.stream);
}

brt::Dtype dtype_of(ScalarType type) {
  if (type == ScalarType::Half) return brt::Dtype::kHalf;
  if (type == ScalarType::BFloat16) return brt::Dtype::kBFloat16;
  require(type == ScalarType::Float, "rows must be float32, float16 or bfloat16, not ", toString(type));
  return brt::Dtype::kFloat;
}

// spread, collect and match take the same five tensors, and differ in which one they write.
template <void (*Kernel)(const brt::Traffic&, cudaStream_t)>
void move(Tensor tokens, Tensor buffers, std::optional<Tensor> weights, Tensor slots, Tensor choices, int64_t stream) {
  const GpuCall call(slots, "slots", stream);
  require(tokens.dim() == 2 && slots.dim() == 2 && choices.dim() == 2, "tokens, slots and choices must be 2-D");
  require(weights || Kernel != brt::match, "match needs weights to write");
  const int64_t count = slots.size(0), k = slots.size(1), width = tokens.size(1);
  const int64_t experts = choices.size(0), capacity = choices.size(1);
  const ScalarType type = tokens.scalar_type();
  Kernel({call.array(tokens, "tokens", type, {count, width}),
          call.array(buffers, "buffers", type, {experts, capacity, width}),
          weights ? call.array<float>(*weights, "weights", ScalarType::Float, {count, k}) : nullptr,
          call.array<int64_t>(slots, "slots", ScalarType::Long, {count, k}),
          call.array<int64_t>(choices, "choices", ScalarType::Long, {experts, capacity}), count, experts * capacity,
          width, static_cast<int>(k), dtype_of(type)},
         call.stream);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(gpukiln_brt, m) {
  m.def("build_facts() -> (str, str, str)");
  m.def(
      "route(Tensor scores, Tensor(a!) queue, Tensor(b!) experts, Tensor(c!) slots, Tensor(d!) choices, "
      "Tensor(e!) demand, int stream) -> ()");
  m.def("spread(Tensor tokens, Tensor(a!) buffers, Tensor? weights, Tensor slots, Tensor choices, int stream) -> ()");
  m.def("collect(Tensor(a!) tokens, Tensor buffers, Tensor? weights, Tensor slots, Tensor choices, int stream) -> ()");
  m.def("match(Tensor tokens, Tensor buffers, Tensor(a!)? weights, Tensor slots, Tensor choices, int stream) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(gpukiln_brt, CompositeExplicitAutograd, m) {
  m.impl("build_facts", TORCH_BOX(&cudakit::build_facts));
  m.impl("route", TORCH_BOX(&route));
  m.impl("spread", TORCH_BOX(&move<brt::spread>));
  m.impl("collect", TORCH_BOX(&move<brt::collect>));
  m.impl("match", TORCH_BOX(&move<brt::match>));
}
