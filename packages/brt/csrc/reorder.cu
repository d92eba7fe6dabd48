#include <cudakit/rows.cuh>

#include "reorder.h"

namespace brt {

struct Run {
  int64_t target, source, length;
};

struct FromRuns {
  const Run* runs;
  int64_t count, source_rows;

  // Searches for the last run that starts at or before the row.
  __device__ cudakit::RowPair operator()(int64_t row) const {
    int64_t low = 0, high = count;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (runs[middle].target <= row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (low == 0) return {row, -1};
    const Run run = runs[low - 1];
    const int64_t offset = row - run.target;
    return {row, offset < run.length && run.source + offset < source_rows ? run.source + offset : -1};
  }
};

void copy_runs(void* target, int64_t target_rows, const void* source, int64_t source_rows, int64_t row_bytes,
               const int64_t* runs, int64_t run_count, cudaStream_t stream) {
  const FromRuns map{reinterpret_cast<const Run*>(runs), run_count, source_rows};
  cudakit::copy_rows(target, source, target_rows, row_bytes, map, stream);
}

}  // namespace brt
