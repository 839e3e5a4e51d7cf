#include "tutti/internal/ops/cpu/attention/heads.h"

#include <algorithm>
#include <cmath>

#include "tutti/internal/ops/cpu/softmax/rows.h"

namespace tutti::ops::cpu {
namespace {

// Whole blocks of every instruction set's product.
constexpr int64_t kQueriesAtOnce = 48;

// An odd number of cache lines, so that the rows do not meet in one set of the cache.
int64_t odd_lines(int64_t size) { return ((size + 15) / 16 | 1) * 16; }

}  // namespace

KeyHead::KeyHead(const AttentionShape& shape, Rows keys, Rows values, bool for_gradients)
    : s_(shape),
      long_stride_(odd_lines(s_.keys)),
      short_stride_(odd_lines(s_.width)),
      memory_((for_gradients ? 2 : 1) * (s_.width + kQueriesAtOnce) * long_stride_ +
              s_.keys * short_stride_),
      across_{memory_.get(), long_stride_},
      along_{across_[s_.width], short_stride_},
      scores_{along_[s_.keys], long_stride_},
      values_across_{scores_[kQueriesAtOnce], long_stride_},
      slopes_{for_gradients ? values_across_[s_.width] : nullptr, long_stride_} {
  copy_matrix(keys.transposed(), s_.width, s_.keys, across_.values, long_stride_);
  copy_matrix((for_gradients ? keys : values).from(0), s_.keys, s_.width, along_.values,
              short_stride_);
  if (for_gradients)
    copy_matrix(values.transposed(), s_.width, s_.keys, values_across_.values, long_stride_);
}

KeyHead::QueryBlock KeyHead::block_from(int64_t first) const {
  const int64_t count = std::min(kQueriesAtOnce, s_.queries - first);
  return {first, count, s_.causal ? std::min(first + count, s_.keys) : s_.keys};
}

int64_t KeyHead::visible(const QueryBlock& block, int64_t i) const {
  return s_.causal ? std::min(block.first + i + 1, block.keys) : block.keys;
}

void KeyHead::score(const Queries& head, const QueryBlock& block) const {
  const bool masked = head.mask.values != nullptr;
  if (masked)
    copy_matrix(head.mask.from(block.first), block.count, block.keys, scores_.values, long_stride_);
  multiply({.rows = block.count,
            .columns = block.keys,
            .depth = s_.width,
            .a = head.queries.from(block.first),
            .b = across_.from(0),
            .b_is_compact = true,
            .out = scores_.values,
            .out_stride = long_stride_,
            .epilogue = {.scale = s_.scale, .accumulate = masked}});
}

void KeyHead::attend(const Queries& head) const {
  for (int64_t first = 0; first < s_.queries; first += kQueriesAtOnce) {
    const QueryBlock block = block_from(first);
    score(head, block);
    for (int64_t i = 0; i < block.count; ++i) {
      float* row = scores_[i];
      const int64_t seen = visible(block, i);
      const Exponentials terms = exponentiate(row, seen, row, kLeastBeforeProducts);
      const bool is_blind = terms.most == -HUGE_VALF;
      shift_row(row, seen, 0, 0, 1 / terms.sum, row);
      std::fill(row + (is_blind ? 0 : seen), row + block.keys, 0.0F);
      *head.log_totals[first + i] = is_blind ? 0 : terms.log_total();
    }
    multiply({.rows = block.count,
              .columns = s_.width,
              .depth = block.keys,
              .a = scores_.from(0),
              .b = along_.from(0),
              .b_is_compact = true,
              .out = head.out[first],
              .out_stride = head.out.stride});
  }
}

void KeyHead::attend_back(const Queries& head, Rows dy, Rows dq, Rows dk, Rows dv) const {
  for (int64_t first = 0; first < s_.queries; first += kQueriesAtOnce) {
    const QueryBlock block = block_from(first);
    score(head, block);
    multiply({.rows = block.count,
              .columns = block.keys,
              .depth = s_.width,
              .a = dy.from(first),
              .b = values_across_.from(0),
              .b_is_compact = true,
              .out = slopes_.values,
              .out_stride = long_stride_});
    for (int64_t i = 0; i < block.count; ++i) {
      const int64_t seen = visible(block, i);
      scaled_softmax(scores_[i], seen, *head.log_totals[first + i], 1, nullptr, scores_[i],
                     kLeastBeforeProducts);
      softmax_back(scores_[i], slopes_[i], seen,
                   sum_row(dy[first + i], head.out[first + i], s_.width), s_.scale, slopes_[i]);
      for (float* row : {scores_[i], slopes_[i]}) std::fill(row + seen, row + block.keys, 0.0F);
    }
    multiply({.rows = block.count,
              .columns = s_.width,
              .depth = block.keys,
              .a = slopes_.from(0),
              .b = along_.from(0),
              .b_is_compact = true,
              .out = dq[first],
              .out_stride = dq.stride});
    const auto add_over_queries = [&](Rows by_key, Rows factor, Rows sums) {
      multiply({.rows = block.keys,
                .columns = s_.width,
                .depth = block.count,
                .a = by_key.transposed(),
                .b = factor.from(first),
                .out = sums.values,
                .out_stride = sums.stride,
                .epilogue = {.accumulate = true}});
    };
    add_over_queries(scores_, dy, dv);
    add_over_queries(slopes_, head.queries, dk);
  }
}

}  // namespace tutti::ops::cpu
