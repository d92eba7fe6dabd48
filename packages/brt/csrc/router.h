// What the router's operators may launch. Callers have checked every pointer, and made the right GPU current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace brt {

enum class Dtype { kFloat, kHalf, kBFloat16 };

// A token makes k choices, and choice j of token t is number t * k + j. An expert has `capacity` slots, and slot s of
// expert e is number e * capacity + s.
struct Assignment {
  int64_t* experts;  // For each choice.
  int64_t* slots;  // For each choice; -1 if it was dropped.
  int64_t* choices;  // For each slot; -1 if it is empty.
  int64_t* demand;  // For each expert, the choices that named it, dropped ones too.
};

// `queue` is scratch, one word for each choice.
void route(const float* scores, int64_t tokens, int experts, int k, int64_t capacity, int* queue, Assignment result,
           cudaStream_t stream);

// Rows of `width` numbers on both sides of a routing. Each function reads two of the three arrays and writes the
// third. Null weights count as ones. A number in `slots` or `choices` that is out of range counts as -1.
struct Traffic {
  void* token_rows;
  void* slot_rows;
  float* weights;
  const int64_t* slots;
  const int64_t* choices;
  int64_t token_count, slot_count, width;
  int k;
  Dtype dtype;
};

// slot_rows[slot of a choice] = its weight * token_rows[its token]
void spread(const Traffic& traffic, cudaStream_t stream);

// token_rows[token] = the sum over its choices of weight * slot_rows[slot]
void collect(const Traffic& traffic, cudaStream_t stream);

// weights[choice] = token_rows[its token] . slot_rows[its slot]
void match(const Traffic& traffic, cudaStream_t stream);

}  // namespace brt
