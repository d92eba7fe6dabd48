// A NCCL communicator of the extension's own, as PyTorch operators.
// PyTorch's communicators may belong to another copy of NCCL, so none is ever borrowed.
#pragma once

#include <cudakit/torch.h>

#if CUDAKIT_NCCL
#include <nccl.h>
#endif

namespace cudakit::nccl {

inline std::string linkage() { return CUDAKIT_NCCL_LINKAGE; }

#if CUDAKIT_NCCL

using Counts = std::vector<int64_t>;

inline void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  throw std::runtime_error(text(action, ": ", ncclGetErrorString(status), ". ", ncclGetLastError(nullptr)));
}

inline std::string version() {
  int code = 0;
  check(ncclGetVersion(&code), "ncclGetVersion");
  return text(code / 10000, ".", code / 100 % 100, ".", code % 100);
}

// The id crosses as a list of byte values, because an operator's strings must be UTF-8.
inline std::vector<int64_t> unique_id() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  const auto* bytes = reinterpret_cast<const unsigned char*>(&id);
  return {bytes, bytes + sizeof id};
}

inline int64_t connect(std::vector<int64_t> id_bytes, int64_t rank, int64_t world_size, int64_t device) {
  ncclUniqueId id;
  require(id_bytes.size() == sizeof id, "unique_id must hold ", sizeof id, " bytes, not ", id_bytes.size());
  require(0 <= rank && rank < world_size && world_size <= INT32_MAX, "rank ", rank, " is not one of ", world_size,
          " ranks");
  std::copy(id_bytes.begin(), id_bytes.end(), id.internal);
  const GpuCall call(device, 0);
  ncclComm_t comm = nullptr;
  check(ncclCommInitRank(&comm, static_cast<int>(world_size), id, static_cast<int>(rank)), "ncclCommInitRank");
  return reinterpret_cast<int64_t>(comm);
}

inline void disconnect(int64_t handle) {
  check(ncclCommDestroy(reinterpret_cast<ncclComm_t>(handle)), "ncclCommDestroy");
}

inline void require_split(const Counts& counts, const char* name, int ranks, int64_t rows) {
  require(counts.size() == static_cast<size_t>(ranks), name, " needs one count for each of ", ranks, " ranks, not ",
          counts.size());
  int64_t total = 0;
  for (const int64_t count : counts) {
    require(0 <= count && count <= rows, name, " holds ", count, ", which is not between 0 and ", rows, " rows");
    total += count;
  }
  require(total == rows, name, " adds up to ", total, " but there are ", rows, " rows");
}

inline void all_to_all(int64_t handle, Tensor rows, Counts send_counts, Tensor received, Counts receive_counts,
                       int64_t stream) {
  const auto comm = reinterpret_cast<ncclComm_t>(handle);
  int ranks = 0, rank = 0, device = 0;
  check(ncclCommCount(comm, &ranks), "ncclCommCount");
  check(ncclCommUserRank(comm, &rank), "ncclCommUserRank");
  check(ncclCommCuDevice(comm, &device), "ncclCommCuDevice");
  const GpuCall call(device, stream);
  const auto* source = static_cast<const char*>(call.bytes(rows, "rows"));
  auto* target = static_cast<char*>(call.bytes(received, "received"));
  const int64_t width = row_bytes(rows, "rows");
  require_same_rows(received, "received", rows);
  require_split(send_counts, "send_counts", ranks, rows.size(0));
  require_split(receive_counts, "receive_counts", ranks, received.size(0));
  require(send_counts[rank] == receive_counts[rank], "rank ", rank, " sends itself ", send_counts[rank],
          " rows but expects ", receive_counts[rank]);

  check(ncclGroupStart(), "ncclGroupStart");
  ncclResult_t status = ncclSuccess;  // Checked once the group is closed: an open one would swallow later calls.
  for (int peer = 0; peer < ranks && status == ncclSuccess; ++peer) {
    const int64_t outgoing = send_counts[peer] * width, incoming = receive_counts[peer] * width;
    if (outgoing > 0) status = ncclSend(source, outgoing, ncclUint8, peer, comm, call.stream);
    if (incoming > 0 && status == ncclSuccess) status = ncclRecv(target, incoming, ncclUint8, peer, comm, call.stream);
    source += outgoing;
    target += incoming;
  }
  const ncclResult_t closed = ncclGroupEnd();
  check(status, "ncclSend and ncclRecv");
  check(closed, "ncclGroupEnd");
}

#endif  // CUDAKIT_NCCL

// Call from STABLE_TORCH_LIBRARY_FRAGMENT. Under USE_NCCL=0 there is only nccl_linkage, which says "none".
inline void define(Library& library) {
  library.def("nccl_linkage() -> str");
#if CUDAKIT_NCCL
  library.def("nccl_version() -> str");
  library.def("nccl_unique_id() -> int[]");
  library.def("nccl_connect(int[] unique_id, int rank, int world_size, int device) -> int");
  library.def("nccl_disconnect(int handle) -> ()");
  library.def(
      "nccl_all_to_all(int handle, Tensor rows, int[] send_counts, Tensor(a!) received, int[] receive_counts, "
      "int stream) -> ()");
#endif
}

// Call from STABLE_TORCH_LIBRARY_IMPL for CompositeExplicitAutograd.
inline void implement(Library& library) {
  library.impl("nccl_linkage", TORCH_BOX(&linkage));
#if CUDAKIT_NCCL
  library.impl("nccl_version", TORCH_BOX(&version));
  library.impl("nccl_unique_id", TORCH_BOX(&unique_id));
  library.impl("nccl_connect", TORCH_BOX(&connect));
  library.impl("nccl_disconnect", TORCH_BOX(&disconnect));
  library.impl("nccl_all_to_all", TORCH_BOX(&all_to_all));
#endif
}

}  // namespace cudakit::nccl
