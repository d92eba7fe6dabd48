// The one kernel of every project here.
#include <cuda_runtime.h>

__global__ void scale_kernel(float *values, int count, float factor) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= factor;
}

// `values` is device memory. Returns a cudaError_t.
extern "C" int scale(float *values, int count, float factor) {
  scale_kernel<<<(count + 255) / 256, 256>>>(values, count, factor);
  return cudaGetLastError();
}
