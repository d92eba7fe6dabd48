#include <torch/extension.h>

template <typename T>
__global__ void saxpy_kernel(T a, const T *x, const T *y, T *out, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) out[index] = a * x[index] + y[index];
}

torch::Tensor saxpy(double a, const torch::Tensor &x, const torch::Tensor &y) {
  TORCH_CHECK(x.is_cuda() && y.is_cuda() && x.is_contiguous() && y.is_contiguous() && x.sizes() == y.sizes());
  const int threads = 256;
  const int blocks = x.numel() / threads + 1;
  auto out = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "saxpy", [&] {
    saxpy_kernel<scalar_t><<<blocks, threads>>>(a, x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(),
                                                out.data_ptr<scalar_t>(), x.numel());
  });
  return out;
}
