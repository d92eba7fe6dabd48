#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace brt {

// Copies runs of rows, and zeroes the target's rows that no run covers. `runs` holds (target start, source start,
// length) for each of `run_count` runs, none of them empty, sorted by target start.
void copy_runs(void* target, int64_t target_rows, const void* source, int64_t source_rows, int64_t row_bytes,
               const int64_t* runs, int64_t run_count, cudaStream_t stream);

}  // namespace brt
