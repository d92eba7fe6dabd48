#include <stdexcept>

extern "C" int scale(float *values, int count, float factor);

__global__ void increment_kernel(float *value) { *value += 1; }

extern "C" int increment_and_negate(float *value) {
  if (!value) throw std::invalid_argument("no value");
  increment_kernel<<<1, 1>>>(value);
  return scale(value, 1, -1);
}
