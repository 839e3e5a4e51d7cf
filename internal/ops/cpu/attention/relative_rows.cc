#include "tutti/internal/ops/cpu/attention/relative_rows.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tutti/internal/ops/cpu/product/tiles.h"
#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/attention/relative_rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/activation/curves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// The attention weights of a block of queries. Backward computes them again, so that memory grows
// only linearly with the length.
struct Queries {
  static constexpr int64_t kMost = 64;

  explicit Queries(const AttentionHead& head)
      : h(head),
        stride(3 * h.width),
        scale(1 / std::sqrt(static_cast<float>(h.head_width))),
        valid(h.frames),
        by_content(std::min(kMost, h.frames) * h.head_width),
        by_position(by_content.size()),
        weights(std::min(kMost, h.frames) * h.frames),
        by_distance(2 * weights.size()) {
    for (int64_t j = 0; j < h.frames; ++j) valid[j] = h.padding[j] ? 0 : 1;
  }

  const float* keys() const { return h.query_key_value + h.width; }
  const float* values() const { return h.query_key_value + 2 * h.width; }
  // Where query i's row of `by_distance` has key 0.
  float* lined_up(int64_t i) { return &by_distance[i * span + count - 1 - i]; }

  void score(int64_t first) {
    const int64_t size = h.head_width;
    count = std::min(kMost, h.frames - first);
    span = h.frames + count - 1;
    nearest = (h.frames - first - count) * h.width;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < size; c += kLanes) {
        const int64_t left = size - c;
        const Vector query = load(h.query_key_value + (first + i) * stride + c, left);
        store(hn::Add(query, load(h.content_bias + c, left)), &by_content[i * size + c], left);
        store(hn::Add(query, load(h.position_bias + c, left)), &by_position[i * size + c], left);
      }
    }
    multiply({.rows = count,
              .columns = h.frames,
              .depth = size,
              .a = {by_content.data(), size, 1},
              .b = {keys(), 1, stride},
              .out = weights.data()});
    multiply({.rows = count,
              .columns = span,
              .depth = size,
              .a = {by_position.data(), size, 1},
              .b = {h.distances + nearest, 1, h.width},
              .out = by_distance.data()});
    for (int64_t i = 0; i < count; ++i) softmax(&weights[i * h.frames], lined_up(i));
  }

  void softmax(float* row, const float* position) const {
    const int64_t frames = h.frames;
    const Vector never = hn::Set(kD, -1e30F);
    Vector most = never;
    auto broken = hn::MaskFalse(kD);
    for (int64_t j = 0; j < frames; j += kLanes) {
      const int64_t left = frames - j;
      Vector x =
          hn::Mul(hn::Add(load(row + j, left), load(position + j, left)), hn::Set(kD, scale));
      x = hn::IfThenElse(hn::Gt(load(&valid[j], left), hn::Zero(kD)), x, never);
      most = hn::Max(most, x);
      broken = hn::Or(broken, hn::Or(hn::IsNaN(x), hn::Eq(x, hn::Inf(kD))));
      store(x, row + j, left);
    }
    most = hn::MaxOfLanes(kD, most);
    Vector sum = hn::Zero(kD);
    for (int64_t j = 0; j < frames; j += kLanes) {
      const int64_t left = frames - j;
      const Vector x =
          hn::IfThenElseZero(hn::FirstN(kD, std::min(left, kLanes)),
                             exp_or_zero(hn::Sub(load(row + j, left), most), kLeastBeforeProducts));
      sum = hn::Add(sum, x);
      store(x, row + j, left);
    }
    const Vector share = hn::Set(kD, hn::AllFalse(kD, broken) ? 1 / hn::ReduceSum(kD, sum) : NAN);
    for (int64_t j = 0; j < frames; j += kLanes)
      store(hn::Mul(load(row + j, frames - j), share), row + j, frames - j);
  }

  const AttentionHead h;
  const int64_t stride;
  const float scale;
  int64_t count = 0, span = 0, nearest = 0;
  std::vector<float> valid;
  std::vector<float> by_content, by_position;  // The queries with each bias, [count, head_width].
  std::vector<float> weights;                  // [count, frames]
  std::vector<float> by_distance;              // [count, span]
};

void attend_forward(const AttentionHead& h, float* out) {
  Queries q(h);
  for (int64_t first = 0; first < h.frames; first += Queries::kMost) {
    q.score(first);
    multiply({.rows = q.count,
              .columns = h.head_width,
              .depth = h.frames,
              .a = {q.weights.data(), h.frames, 1},
              .b = {q.values(), q.stride, 1},
              .out = out + first * h.width,
              .out_stride = h.width});
  }
}

// From the gradient of query i's weights to that of its scores, by key and by distance.
void softmax_back(Queries& q, int64_t i, float* slopes) {
  const int64_t frames = q.h.frames;
  const float* weights = &q.weights[i * frames];
  float* by_distance = q.lined_up(i);
  Vector mean = hn::Zero(kD);
  for (int64_t j = 0; j < frames; j += kLanes) {
    mean = hn::MulAdd(load(weights + j, frames - j), load(slopes + j, frames - j), mean);
  }
  mean = hn::SumOfLanes(kD, mean);
  for (int64_t j = 0; j < frames; j += kLanes) {
    const int64_t left = frames - j;
    const Vector factor =
        hn::Mul(load(weights + j, left), hn::Mul(load(&q.valid[j], left), hn::Set(kD, q.scale)));
    const Vector slope = hn::Mul(factor, hn::Sub(load(slopes + j, left), mean));
    store(slope, slopes + j, left);
    store(slope, by_distance + j, left);
  }
}

void attend_backward(const AttentionHead& h, const float* dy, const AttentionGradients& g) {
  Queries q(h);
  const int64_t size = h.head_width, frames = h.frames;
  std::vector<float> slopes(q.weights.size()), part(q.by_content.size());
  // out += a' * b
  const auto add_transposed = [&](const float* a, int64_t rows, Matrix b, float* out,
                                  int64_t stride) {
    multiply({.rows = rows,
              .columns = size,
              .depth = q.count,
              .a = {a, 1, rows},
              .b = b,
              .out = out,
              .out_stride = stride,
              .epilogue = {.accumulate = true}});
  };
  for (int64_t first = 0; first < frames; first += Queries::kMost) {
    // a * b is a gradient of the queries, and its column sums are a bias's.
    const auto add_to_queries = [&](const float* a, int64_t depth, Matrix b, float* bias) HWY_ATTR {
      multiply({.rows = q.count,
                .columns = size,
                .depth = depth,
                .a = {a, depth, 1},
                .b = b,
                .out = part.data()});
      for (int64_t c = 0; c < size; c += kLanes) {
        Vector sum = hn::Zero(kD);
        for (int64_t i = 0; i < q.count; ++i) {
          const Vector x = load(&part[i * size + c], size - c);
          add_to(x, g.query_key_value + (first + i) * q.stride + c, size - c);
          sum = hn::Add(sum, x);
        }
        add_to(sum, bias + c, size - c);
      }
    };
    q.score(first);
    const Matrix upstream{dy + first * h.width, h.width, 1};
    add_transposed(q.weights.data(), frames, upstream, g.query_key_value + 2 * h.width, q.stride);
    multiply({.rows = q.count,
              .columns = frames,
              .depth = size,
              .a = upstream,
              .b = {q.values(), 1, q.stride},
              .out = slopes.data()});
    std::ranges::fill(q.by_distance, 0.0F);
    for (int64_t i = 0; i < q.count; ++i) softmax_back(q, i, &slopes[i * frames]);
    add_transposed(slopes.data(), frames, {q.by_content.data(), size, 1},
                   g.query_key_value + h.width, q.stride);
    add_transposed(q.by_distance.data(), q.span, {q.by_position.data(), size, 1},
                   g.distances + q.nearest, h.width);
    add_to_queries(slopes.data(), frames, {q.keys(), q.stride, 1}, g.content_bias);
    add_to_queries(q.by_distance.data(), q.span, {h.distances + q.nearest, h.width, 1},
                   g.position_bias);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(attend_forward);
HWY_EXPORT(attend_backward);

void attend(const AttentionHead& head, float* out) {
  HWY_DYNAMIC_DISPATCH(attend_forward)(head, out);
}

void attend_back(const AttentionHead& head, const float* dy, const AttentionGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(attend_backward)(head, dy, gradients);
}

}  // namespace tutti::ops::cpu
#endif
