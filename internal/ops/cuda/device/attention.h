#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// What lies between attention's products. They take the heads apart, as [H, B, T, size].
namespace tutti::ops::cuda {

struct HeadShape {
  // Of each part of the heads' tensor, [4, H, B, T, size].
  enum Part { kContentQuery, kPositionQuery, kKey, kValue };

  // Where the element i of [B, T, width] is: in the first part, and as a query in the joint
  // projection [B, T, 3 * width].
  TUTTI_DEVICE int64_t in_heads(int64_t i) const {
    return (i % width / size * tokens + i / width) * size + i % size;
  }
  TUTTI_DEVICE int64_t in_joint(int64_t i) const { return i + i / width * 2 * width; }

  // B * T.
  int64_t tokens;
  int64_t width, size;
};

// The joint projection and the biases -> the heads' tensor. A thread takes one element of each
// part.
struct SplitHeads : HeadShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t i = thread.in_grid(), part = tokens * width;
    if (i >= part) return;
    const int64_t from = in_joint(i), to = in_heads(i);
    heads.set(to + kContentQuery * part, joint[from] + content_bias[i % width]);
    heads.set(to + kPositionQuery * part, joint[from] + position_bias[i % width]);
    heads.set(to + kKey * part, joint[from + width]);
    heads.set(to + kValue * part, joint[from + 2 * width]);
  }

  Floats joint, content_bias, position_bias, heads;
};
TUTTI_KERNEL(SplitHeads);

// The gradient of the joint projection, from that of the heads' tensor.
struct JoinHeads : HeadShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t i = thread.in_grid(), part = tokens * width;
    if (i >= part) return;
    const int64_t from = in_heads(i), to = in_joint(i);
    joint.set(to, heads[from + kContentQuery * part] + heads[from + kPositionQuery * part]);
    joint.set(to + width, heads[from + kKey * part]);
    joint.set(to + 2 * width, heads[from + kValue * part]);
  }

  Floats heads, joint;
};
TUTTI_KERNEL(JoinHeads);

// Scores by key, [H, B, Q, T], and by distance, [H, B, Q, T + Q - 1]. A warp takes one query.
struct ScoreShape {
  // Key j of a query is j places after this, among the scores by distance.
  TUTTI_DEVICE int64_t shift(int64_t query) const { return queries - 1 - query % queries; }
  TUTTI_DEVICE int64_t distances() const { return keys + queries - 1; }
  TUTTI_DEVICE const bool* padding_of(int64_t query) const {
    return padding + query / queries % rows * keys;
  }

  const bool* padding;
  int64_t heads, rows, queries, keys;
  float scale;
};

// Adds the two kinds of scores, and replaces those by key with the masked softmax.
struct ShiftedSoftmax : ScoreShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t query = thread.warp_in_grid();
    if (query >= heads * rows * queries) return;
    const int64_t first = query * keys, shifted = query * distances() + shift(query);
    const bool* const ignored = padding_of(query);
    // Finite, so that a row of length 0 gives no NaN.
    const auto score = [&](int64_t j) {
      return ignored[j] ? -1e30F : (by_key[first + j] + by_distance[shifted + j]) * scale;
    };
    float peak = -INFINITY, sum = 0;
    for (int64_t j = thread.lane(); j < keys; j += kWarp) peak = fmaxf(peak, score(j));
    peak = thread.warp_max(peak);
    for (int64_t j = thread.lane(); j < keys; j += kWarp) sum += expf(score(j) - peak);
    sum = thread.warp_sum(sum);
    for (int64_t j = thread.lane(); j < keys; j += kWarp) {
      by_key.set(first + j, expf(score(j) - peak) / sum);
    }
  }

  Floats by_key, by_distance;
};
TUTTI_KERNEL(ShiftedSoftmax);

// `by_key` comes with the weights' gradient. Both leave with their scores' gradient.
struct ShiftedSoftmaxBack : ScoreShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t query = thread.warp_in_grid();
    if (query >= heads * rows * queries) return;
    const int64_t first = query * keys, offset = shift(query);
    const bool* const ignored = padding_of(query);
    // A lane keeps to its own keys in both loops, since it overwrites them.
    float mean = 0;
    for (int64_t j = thread.lane(); j < keys; j += kWarp) {
      mean += weights[first + j] * by_key[first + j];
    }
    mean = thread.warp_sum(mean);
    for (int64_t j = thread.lane(); j < distances(); j += kWarp) {
      float slope = 0;
      if (j < keys) {
        if (!ignored[j]) slope = weights[first + j] * (by_key[first + j] - mean) * scale;
        by_key.set(first + j, slope);
      }
      // Past the keys, zeros go to the distances that this query does not have.
      const int64_t place = j + offset < distances() ? j + offset : j + offset - distances();
      by_distance.set(query * distances() + place, slope);
    }
  }

  Floats weights, by_key, by_distance;
};
TUTTI_KERNEL(ShiftedSoftmaxBack);

}  // namespace tutti::ops::cuda
