// Enough of NCCL that a static link takes its kernels too.
#include <nccl.h>

extern "C" int nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

extern "C" int sum_over_ranks(float *values, size_t count, ncclComm_t ranks) {
  return ncclAllReduce(values, values, count, ncclFloat, ncclSum, ranks, nullptr);
}
