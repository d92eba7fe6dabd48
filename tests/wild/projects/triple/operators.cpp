#include <ATen/core/Tensor.h>
#include <torch/library.h>

extern "C" int scale(float *values, int count, float factor);

static void scale_in_place(at::Tensor values, double factor) {
  TORCH_CHECK(values.is_cuda(), "cannot scale ", values.numel(), " values by ", factor, " on the CPU");
  TORCH_CHECK(scale(values.data_ptr<float>(), values.numel(), factor) == 0, "the launch failed");
}

TORCH_LIBRARY(triple, library) { library.def("scale_(Tensor(a!) values, float factor) -> ()", scale_in_place); }
