#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// What lies between attention's products. They take the heads apart, as [H, B, T, size].
namespace tutti::ops::cuda {

struct HeadShape {
  // Of each part of the heads' tensor, [4, H, B, T, size].
  enum Part { kContentQuery, kPositionQuery, kKey, kValue };

  // A thread's run of one head of one token: in the first part, as a query in the joint projection
  // [B, T, 3 * width], and in a bias.
  struct Place {
    int64_t in_heads, in_joint, in_bias;
    int count;
  };
  // It has no values beyond the last token.
  TUTTI_DEVICE Place place_of(const Thread& thread) const {
    const Run run(thread, size);
    const int64_t token = run.row / heads, head = run.row - token * heads,
                  column = head * size + run.column;
    return {(head * tokens + token) * size + run.column, 3 * token * width() + column, column,
            token < tokens ? run.count : 0};
  }
  TUTTI_DEVICE int64_t width() const { return heads * size; }

  TUTTI_DEVICE static Values sum(Values a, const Values& b) {
    for (int j = 0; j < kRun; ++j) a[j] += b[j];
    return a;
  }

  // B * T.
  int64_t tokens;
  int64_t heads, size;
};

// The joint projection and the biases -> the heads' tensor.
struct SplitHeads : HeadShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const auto [to, from, bias, count] = place_of(thread);
    if (count == 0) return;
    const int64_t part = tokens * width();
    const Values query = joint.load(from, count);
    parts.store(to + kContentQuery * part, count, sum(query, content_bias.load(bias, count)));
    parts.store(to + kPositionQuery * part, count, sum(query, position_bias.load(bias, count)));
    parts.store(to + kKey * part, count, joint.load(from + width(), count));
    parts.store(to + kValue * part, count, joint.load(from + 2 * width(), count));
  }

  Floats joint, content_bias, position_bias, parts;
};
TUTTI_KERNEL(SplitHeads);

// The gradient of the joint projection, from that of the heads' tensor.
struct JoinHeads : HeadShape {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Place place = place_of(thread);
    if (place.count == 0) return;
    const auto get = [&](Part part) {
      return parts.load(place.in_heads + part * tokens * width(), place.count);
    };
    joint.store(place.in_joint, place.count, sum(get(kContentQuery), get(kPositionQuery)));
    joint.store(place.in_joint + width(), place.count, get(kKey));
    joint.store(place.in_joint + 2 * width(), place.count, get(kValue));
  }

  Floats parts, joint;
};
TUTTI_KERNEL(JoinHeads);

// Scores by key, [H, B, Q, T], and by distance, [H, B, Q, distances()]. A warp takes one query.
struct ScoreShape {
  // Key j of a query is j places after this, among the scores by distance.
  TUTTI_DEVICE int64_t shift(int64_t query) const { return queries - 1 - query % queries; }
  // T + Q - 1, and a few more: Tensor Cores want rows of a multiple of 16 bytes.
  TUTTI_DEVICE int64_t distances() const { return (keys + queries + kRun - 2) / kRun * kRun; }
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
