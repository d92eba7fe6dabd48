// The replay buffer's operators. Each checks all that it is given before it changes anything.
#include <cudakit/torch.h>

#include "kernels.h"

namespace {

using cudakit::check;
using cudakit::GpuCall;
using cudakit::require;
using cudakit::ScalarType;
using cudakit::Tensor;
using cudakit::text;
using Tensors = std::vector<Tensor>;

gear::Tree shape_tree(int64_t capacity) {
  require(1 <= capacity && capacity <= gear::kMaxCapacity, "capacity must be between 1 and ", gear::kMaxCapacity,
          ", not ", capacity);
  gear::Tree tree{};
  tree.width[0] = capacity;
  do {
    const int below = tree.depth++;
    tree.width[tree.depth] = (tree.width[below] + gear::kFanOut - 1) / gear::kFanOut;
    tree.start[tree.depth] = below == 0 ? 0 : tree.start[below] + tree.width[below];
  } while (tree.width[tree.depth] > 1);
  return tree;
}

int64_t tree_size(int64_t capacity) {
  const gear::Tree tree = shape_tree(capacity);
  return tree.start[tree.depth] + 1;
}

gear::Tree tree_of(const GpuCall& call, const Tensor& stored, const Tensor& sums, double alpha, int64_t size) {
  const int64_t capacity = stored.numel();
  require(0 <= size && size <= capacity, "size ", size, " is beyond the capacity, ", capacity);
  gear::Tree tree = shape_tree(capacity);
  tree.priorities = call.array<float>(stored, "stored", ScalarType::Float, {capacity});
  tree.sums = call.array<double>(sums, "sums", ScalarType::Double, {tree_size(capacity)});
  tree.alpha = static_cast<float>(alpha);
  return tree;
}

template <typename T>
T fetch(const GpuCall& call, const T* on_gpu) {
  T value;
  check(cudaMemcpyAsync(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost, call.stream), "reading from the GPU");
  check(cudaStreamSynchronize(call.stream), "reading from the GPU");
  return value;
}

gear::Change change_of(const GpuCall& call, const Tensor& indices, int64_t size, const Tensor& fault) {
  const int64_t count = indices.numel();
  return {call.array<int64_t>(indices, "indices", ScalarType::Long, {count}), nullptr, count, size,
          call.array<int64_t>(fault, "fault", ScalarType::Long, {1})};
}

// Waits for the stream: the price of an exception in place of a device-side assert, which would kill the context.
void raise_fault(const GpuCall& call, const gear::Change& change) {
  const int64_t at = fetch(call, change.fault);
  if (at < 0) return;
  const int64_t slot = fetch(call, change.indices + at);
  if (slot < 0 || slot >= change.size) {
    throw std::out_of_range(
        text("out of range: indices[", at, "] is ", slot, " but the buffer holds ", change.size, " items"));
  }
  cudakit::reject("priorities[", at, "] is ", fetch(call, change.priorities + at),
                  " but must be finite and not negative");
}

void check_indices(Tensor indices, int64_t size, Tensor fault, int64_t stream) {
  const GpuCall call(fault, "fault", stream);
  const gear::Change change = change_of(call, indices, size, fault);
  gear::find_fault(change, call.stream);
  raise_fault(call, change);
}

void set_priorities(Tensor stored, Tensor sums, Tensor highest, double alpha, int64_t size, Tensor indices,
                    Tensor priorities, Tensor fault, bool wait, int64_t stream) {
  const GpuCall call(stored, "stored", stream);
  gear::Tree tree = tree_of(call, stored, sums, alpha, size);
  tree.highest = call.array<float>(highest, "highest", ScalarType::Float, {1});
  gear::Change change = change_of(call, indices, size, fault);
  change.priorities = call.array<float>(priorities, "priorities", ScalarType::Float, {change.count});
  gear::set_priorities(tree, change, call.stream);
  if (wait) raise_fault(call, change);
}

void sample(Tensor stored, Tensor sums, double alpha, int64_t size, Tensor draws, Tensor indices, Tensor probabilities,
            int64_t stream) {
  const GpuCall call(stored, "stored", stream);
  const int64_t count = draws.numel();
  require(size > 0 || count == 0, "cannot sample from an empty buffer: add items first");
  gear::sample(tree_of(call, stored, sums, alpha, size), size,
               call.array<double>(draws, "draws", ScalarType::Double, {count}), count,
               call.array<int64_t>(indices, "indices", ScalarType::Long, {count}),
               call.array<float>(probabilities, "probabilities", ScalarType::Float, {count}), call.stream);
}

int64_t top_k_scratch() { return gear::kTopkScratch; }

void top_k(Tensor priorities, Tensor scratch, Tensor indices, int64_t stream) {
  const GpuCall call(priorities, "priorities", stream);
  const int64_t size = priorities.numel(), k = indices.numel();
  require(k <= size && size <= gear::kMaxCapacity, "cannot take the top ", k, " of ", size, " items");
  gear::top_k(call.array<float>(priorities, "priorities", ScalarType::Float, {size}), size, k,
              call.array<int64_t>(scratch, "scratch", ScalarType::Long, {gear::kTopkScratch + k}),
              call.array<int64_t>(indices, "indices", ScalarType::Long, {k}), call.stream);
}

struct Field {
  void* storage;
  void* rows;
  int64_t row_bytes;
};

// The address at which a kernel sees a field's storage, be it on the GPU or in pinned host memory.
void* reach(const GpuCall& call, const Tensor& storage) {
  if (storage.is_cuda()) return call.bytes(storage, "storage");
  require(storage.is_cpu() && storage.is_contiguous(), "storage must be a contiguous CPU or CUDA tensor");
  if (storage.numel() == 0) return nullptr;
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, storage.data_ptr()), "locating the storage");
  require(attributes.type == cudaMemoryTypeHost && attributes.devicePointer, "storage on the host must be pinned");
  return attributes.devicePointer;
}

std::vector<Field> pair_up(const GpuCall& call, const Tensors& storage, const Tensors& rows, int64_t count) {
  require(storage.size() == rows.size(), "expected ", storage.size(), " fields, not ", rows.size());
  std::vector<Field> fields;
  for (size_t i = 0; i < rows.size(); ++i) {
    cudakit::require_same_rows(rows[i], "a field", storage[i]);
    require(rows[i].size(0) == count, "every field must have ", count, " rows, not ", rows[i].size(0));
    require(storage[i].size(0) == storage[0].size(0), "every field must have the same capacity");
    fields.push_back({reach(call, storage[i]), call.bytes(rows[i], "a field"), cudakit::row_bytes(rows[i], "a field")});
  }
  return fields;
}

void gather(Tensors storage, Tensor indices, Tensors rows, int64_t stream) {
  const GpuCall call(indices, "indices", stream);
  const int64_t count = indices.numel();
  const auto* slots = call.array<int64_t>(indices, "indices", ScalarType::Long, {count});
  for (const Field& field : pair_up(call, storage, rows, count)) {
    gear::gather(field.rows, field.storage, slots, count, field.row_bytes, call.stream);
  }
}

void insert(Tensors storage, Tensors rows, int64_t cursor, int64_t stream) {
  require(!rows.empty(), "an item needs at least one field");
  const GpuCall call(rows[0], "a field", stream);
  const int64_t count = rows[0].size(0);
  const std::vector<Field> fields = pair_up(call, storage, rows, count);
  const int64_t capacity = storage[0].size(0);
  require(count <= capacity && 0 <= cursor && cursor < capacity, "cannot put ", count, " items at slot ", cursor,
          " of ", capacity);
  for (const Field& field : fields) {
    gear::insert(field.storage, field.rows, cursor, capacity, count, field.row_bytes, call.stream);
  }
}

// PyTorch's own pinned allocator rounds up to a power of two, which can nearly double a buffer of many gigabytes.
int64_t allocate_pinned(int64_t bytes, int64_t device) {
  const GpuCall call(device, 0);
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        text("pinning ", bytes, " bytes of host memory").c_str());
  return reinterpret_cast<int64_t>(memory);
}

void free_pinned(int64_t address, int64_t device) {
  const GpuCall call(device, 0);
  check(cudaDeviceSynchronize(), "waiting for kernels that use the buffer");
  check(cudaFreeHost(reinterpret_cast<void*>(address)), "freeing pinned memory");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(gpukiln_gear, m) {
  m.def("build_facts() -> (str, str, str)");
  m.def("tree_size(int capacity) -> int");
  m.def("check_indices(Tensor indices, int size, Tensor(a!) fault, int stream) -> ()");
  m.def(
      "set_priorities(Tensor(a!) stored, Tensor(b!) sums, Tensor(c!) highest, float alpha, int size, Tensor indices, "
      "Tensor priorities, Tensor(d!) fault, bool wait, int stream) -> ()");
  m.def(
      "sample(Tensor stored, Tensor sums, float alpha, int size, Tensor draws, Tensor(a!) indices, "
      "Tensor(b!) probabilities, int stream) -> ()");
  m.def("top_k_scratch() -> int");
  m.def("top_k(Tensor priorities, Tensor(a!) scratch, Tensor(b!) indices, int stream) -> ()");
  m.def("gather(Tensor[] storage, Tensor indices, Tensor(a!)[] rows, int stream) -> ()");
  m.def("insert(Tensor(a!)[] storage, Tensor[] rows, int cursor, int stream) -> ()");
  m.def("allocate_pinned(int bytes, int device) -> int");
  m.def("free_pinned(int address, int device) -> ()");
}

// Not the CUDA key: a tensor on the wrong device should get our message, and some operators take no tensor.
STABLE_TORCH_LIBRARY_IMPL(gpukiln_gear, CompositeExplicitAutograd, m) {
  m.impl("build_facts", TORCH_BOX(&cudakit::build_facts));
  m.impl("tree_size", TORCH_BOX(&tree_size));
  m.impl("check_indices", TORCH_BOX(&check_indices));
  m.impl("set_priorities", TORCH_BOX(&set_priorities));
  m.impl("sample", TORCH_BOX(&sample));
  m.impl("top_k_scratch", TORCH_BOX(&top_k_scratch));
  m.impl("top_k", TORCH_BOX(&top_k));
  m.impl("gather", TORCH_BOX(&gather));
  m.impl("insert", TORCH_BOX(&insert));
  m.impl("allocate_pinned", TORCH_BOX(&allocate_pinned));
  m.impl("free_pinned", TORCH_BOX(&free_pinned));
}
