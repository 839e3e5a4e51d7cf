#pragma once

#include <cstdint>

#include "tutti/internal/ops/cpu/product/tiles.h"
#include "tutti/internal/ops/cpu/scratch.h"

// Scaled dot-product attention. The scores exist only for a block of queries at a time, in the
// cache.
namespace tutti::ops::cpu {

// Rows of contiguous values.
struct Rows {
  float* operator[](int64_t row) const { return values + row * stride; }
  Matrix from(int64_t row) const { return {(*this)[row], stride, 1}; }
  Matrix transposed() const { return {values, 1, stride}; }

  float* values;
  int64_t stride;
};

struct AttentionShape {
  int64_t queries, keys, width;
  float scale;
  // Whether query i sees only the keys up to i.
  bool causal;
};

// A head of queries. The mask is added to the scores, unless its values are null.
struct Queries {
  Rows queries, mask, out;
  // One value in each row: the logarithm of the softmax's divisor.
  Rows log_totals;
};

// A head of keys and values, which may serve several heads of queries.
class KeyHead {
 public:
  KeyHead(const AttentionShape& shape, Rows keys, Rows values, bool for_gradients);

  // Writes the outputs and the totals. A query that sees no key gets zeros.
  void attend(const Queries& head) const;

  // Writes `dq`, and adds to `dk` and `dv`.
  void attend_back(const Queries& head, Rows dy, Rows dq, Rows dk, Rows dv) const;

 private:
  struct QueryBlock {
    int64_t first, count, keys;
  };

  QueryBlock block_from(int64_t first) const;
  // Of a block's row: the keys that it sees.
  int64_t visible(const QueryBlock& block, int64_t i) const;
  void score(const Queries& head, const QueryBlock& block) const;

  AttentionShape s_;
  // Of rows with a value for each key, and for each feature.
  int64_t long_stride_, short_stride_;
  Scratch memory_;
  // `across_` is the transposed keys. `along_` is the values, or for gradients the keys.
  Rows across_, along_, scores_, values_across_, slopes_;
};

}  // namespace tutti::ops::cpu
