// Cross-entropy losses. Each kernel gives the loss and its gradient together, and holds up at any size of logit.
#include <cmath>

#include "launch.cuh"

namespace {

// A warp takes a row. After the first pass the row is in cache.
__global__ void softmax_kernel(const float* logits, const int64_t* labels, int64_t rows, int64_t cols, float* loss,
                               float* gradient) {
  for (int64_t row = warp_index(); row < rows; row += warp_count()) {
    const float* line = logits + row * cols;
    const int64_t label = labels[row];
    float top = -INFINITY, sum = 0;
    for (int64_t j = lane(); j < cols; j += kWarp) top = fmaxf(top, line[j]);
    for (int step = kWarp / 2; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, step));
    for (int64_t j = lane(); j < cols; j += kWarp) sum += expf(line[j] - top);
    sum = warp_sum(sum);
    const float inverse = 1 / sum;
    for (int64_t j = lane(); j < cols; j += kWarp)
      gradient[row * cols + j] = expf(line[j] - top) * inverse - (j == label);
    if (lane() == 0) loss[row] = logf(sum) - (line[label] - top);
  }
}

__global__ void sigmoid_kernel(const float* logits, const float* targets, int64_t size, float* loss, float* gradient) {
#pragma unroll 1
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    const float logit = logits[i], target = targets[i], small = expf(-fabsf(logit));
    loss[i] = fmaxf(logit, 0) - logit * target + log1pf(small);
    gradient[i] = (logit < 0 ? small : 1) / (1 + small) - target;
  }
}

}  // namespace

CM_API int cl_softmax_cross_entropy(const float* logits, const int64_t* labels, int64_t rows, int64_t cols, float* loss,
                                    float* gradient, cudaStream_t stream) {
  if (rows == 0) return 0;
  softmax_kernel<<<blocks_for(rows, kWarpsPerBlock), kBlock, 0, stream>>>(logits, labels, rows, cols, loss, gradient);
  return cudaGetLastError();
}

CM_API int cl_sigmoid_cross_entropy(const float* logits, const float* targets, int64_t size, float* loss,
                                    float* gradient, cudaStream_t stream) {
  if (size == 0) return 0;
  sigmoid_kernel<<<blocks_for(size, kBlock), kBlock, 0, stream>>>(logits, targets, size, loss, gradient);
  return cudaGetLastError();
}
