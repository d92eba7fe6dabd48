// NCCL has a library to itself, so that the replay kernels are the same binary in every linkage.
#include <cudakit/torch_nccl.h>

STABLE_TORCH_LIBRARY_FRAGMENT(gpukiln_gear, m) { cudakit::nccl::define(m); }

STABLE_TORCH_LIBRARY_IMPL(gpukiln_gear, CompositeExplicitAutograd, m) { cudakit::nccl::implement(m); }
