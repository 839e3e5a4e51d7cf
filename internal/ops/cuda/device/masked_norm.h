#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

// Masked BatchNorm of [rows, channels]. A sum over the rows takes two kernels. In the first, a
// block takes kWarp channels of one slice of the rows. The second joins the slices in their order.
namespace tutti::ops::cuda {

// Of some values. They are joined by Chan's formula, which keeps its digits far from zero.
struct Spread {
  TUTTI_DEVICE void add(const Spread& other) {
    if (other.count == 0) return;
    const float gap = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + gap * gap * count * share;
    mean += gap * share;
    count += other.count;
  }

  float count = 0, mean = 0, squares = 0;
};

// The sums of dy, and of dy times the normalised x.
struct NormSums {
  TUTTI_DEVICE void add(const NormSums& other) {
    of_bias += other.of_bias;
    of_weight += other.of_weight;
  }

  float of_bias = 0, of_weight = 0;
};

struct NormColumns {
  TUTTI_DEVICE int64_t channel_of(const Thread& thread) const {
    return thread.block / slices * kWarp + thread.lane();
  }

  // Adds up `term(row)` over the block's slice, into `parts`, which is [slices, channels].
  template <class Sum, class Term>
  TUTTI_DEVICE void sum_slice(const Thread& thread, Sum* parts, Term term) const {
    const int64_t slice = thread.block % slices, channel = channel_of(thread);
    const int warps = thread.threads / kWarp;
    Sum sum;
    for (int64_t row = slice * warps + thread.warp(); row < rows && channel < channels;
         row += slices * warps) {
      sum.add(term(row));
    }
    thread.shared<Sum>()[thread.index] = sum;
    thread.sync();
    if (thread.warp() > 0 || channel >= channels) return;
    for (int warp = 1; warp < warps; ++warp) {
      sum.add(thread.shared<Sum>()[warp * kWarp + thread.lane()]);
    }
    parts[slice * channels + channel] = sum;
  }

  template <class Sum>
  TUTTI_DEVICE Sum join_slices(const Sum* parts, int64_t channel) const {
    Sum sum;
    for (int64_t slice = 0; slice < slices; ++slice) sum.add(parts[slice * channels + channel]);
    return sum;
  }

  TUTTI_DEVICE float inverse_spread(int64_t channel) const {
    return 1 / sqrtf(moments[channels + channel] + eps);
  }

  Floats x;
  const bool* padding;
  // [3, channels]
  float* moments;
  int64_t rows, channels, slices;
  float eps;
};

struct MeasureSlices : NormColumns {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = channel_of(thread);
    sum_slice(thread, parts, [&](int64_t row) {
      return padding[row] ? Spread{} : Spread{1, x[row * channels + channel], 0};
    });
  }

  Spread* parts;
};
TUTTI_KERNEL(MeasureSlices);

// A thread takes one channel.
struct JoinSpreads : NormColumns {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = thread.in_grid();
    if (channel >= channels) return;
    const Spread all = join_slices(parts, channel);
    moments[channel] = all.mean;
    moments[channels + channel] = all.squares / fmaxf(all.count, 1);
    moments[2 * channels + channel] = all.count;
  }

  const Spread* parts;
};
TUTTI_KERNEL(JoinSpreads);

// factor * (x - m) / s + term, in the valid rows. That is the layer itself, and with `is_pull` also
// the gradient of x from that of the pull. A thread takes one run.
struct NormalizeRows : NormColumns {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const Run run(thread, channels);
    if (run.row >= rows) return;
    const auto moment = [&](int64_t i) {
      return Floats{moments}.load(i * channels + run.column, run.count);
    };
    const Values means = moment(0), variances = moment(1), counts = is_pull ? moment(2) : Values{};
    const Values factors = factor.load(run.column, run.count),
                 terms = term.load(run.column, run.count);
    Values values = x.load(run.first, run.count);
    for (int j = 0; j < kRun; ++j) {
      values[j] = (values[j] - means[j]) * (1 / sqrtf(variances[j] + eps)) * factors[j] + terms[j];
      if (is_pull) values[j] /= -fmaxf(counts[j], 1);
    }
    out.store(run.first, run.count, padding[run.row] ? Values{} : values);
  }

  Floats factor, term, out;
  bool is_pull;
};
TUTTI_KERNEL(NormalizeRows);

// The gradient of x for constant moments, and the slices' sums.
struct NormalizeRowsBack : NormColumns {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = channel_of(thread);
    const float inverse = channel < channels ? inverse_spread(channel) : 0;
    sum_slice(thread, parts, [&](int64_t row) {
      const int64_t i = row * channels + channel;
      dx.set(i, padding[row] ? 0 : dy[i] * weight[channel] * inverse);
      return padding[row] ? NormSums{}
                          : NormSums{dy[i], dy[i] * (x[i] - moments[channel]) * inverse};
    });
  }

  Floats weight, dy, dx;
  NormSums* parts;
};
TUTTI_KERNEL(NormalizeRowsBack);

// A thread takes one channel.
struct JoinNormSums : NormColumns {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t channel = thread.in_grid();
    if (channel >= channels) return;
    const NormSums all = join_slices(parts, channel);
    const float scale = weight[channel] * inverse_spread(channel);
    of_weight[channel] = all.of_weight;
    of_bias[channel] = all.of_bias;
    of_pull[channel] = scale * all.of_bias;
    of_pull[channels + channel] = scale * all.of_weight;
  }

  Floats weight;
  const NormSums* parts;
  float *of_weight, *of_bias, *of_pull;
};
TUTTI_KERNEL(JoinNormSums);

}  // namespace tutti::ops::cuda
