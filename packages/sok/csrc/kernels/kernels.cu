// All device code is one translation unit: for each SM, nvcc takes longer to read its headers than these kernels.
#include "index.cuh"
#include "routing.cuh"
#include "rows.cuh"
#include "update.cuh"
