// All products that do not depend on the step before are done at once. Directions and rows are
// independent, so each thread takes some through the steps without waiting for the others.

#include "tutti/internal/ops/cpu/recurrent/layer.h"

#include <ATen/Functions.h>
#include <ATen/ops/gru_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/lstm_compositeimplicitautograd_dispatch.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/product/product.h"
#include "tutti/internal/ops/cpu/scratch.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

using enum RecurrentLayer::Input;
using enum RecurrentLayer::Weight;

// A product with fewer rows waits for its weights.
constexpr int64_t kFewestSequences = 4;
// The input's products are made for about so many rows at a time, which then stay in the cache.
constexpr int64_t kRowsInWindow = 384;

// A matrix that is the `b` of each step's product.
class StepWeights {
 public:
  StepWeights(const Matrix& b, int64_t depth, int64_t columns, int64_t steps)
      : b_(b), depth_(depth), columns_(columns) {
    if (steps > 1) pack(b, depth, columns, packed_.emplace(packed_size(depth, columns)).get());
  }

  void multiply(const float* a, int64_t rows, float* out, int64_t stride,
                const Epilogue& epilogue) const {
    multiply_on_threads({.rows = rows,
                         .columns = columns_,
                         .depth = depth_,
                         .a = {a, depth_, 1},
                         .b = b_,
                         .packed_b = packed_ ? packed_->get() : nullptr,
                         .out = out,
                         .out_stride = stride,
                         .epilogue = epilogue});
  }

 private:
  Matrix b_;
  int64_t depth_, columns_;
  std::optional<Scratch> packed_;
};

struct Recurrence {
  Recurrence(const RecurrentLayer& op, const Tensors& in)
      : op(op),
        in(in),
        steps(std::ssize(op.rows)),
        directions(in[kH].size(0)),
        batch(in[kH].size(1)),
        width(in[kH].size(2)),
        inputs(in[kX].size(1)),
        gates(gates_of(op.cell) * width),
        starts(steps + 1) {
    std::partial_sum(op.rows.begin(), op.rows.end(), starts.begin() + 1);
  }

  // The steps of a window, which starts at a multiple of this.
  int64_t window() const { return std::clamp<int64_t>(kRowsInWindow / batch, 1, steps); }
  // A direction's notes hold the gates of all rows, then h_before, and then an LSTM's c_before.
  int64_t notes_for_row() const { return (op.cell == Cell::kLstm ? 6 : 5) * width; }
  float* weight(int64_t direction, int64_t which) const {
    return floats(in[kWeights + direction * kWeightsInDirection + which]);
  }
  float* state(const at::Tensor& all, int64_t direction, int64_t row) const {
    return all.defined() ? floats(all) + (direction * batch + row) * width : nullptr;
  }

  Cells cells(const at::Tensor& notes, int64_t direction, int64_t place, int64_t count) const {
    float* own = floats(notes) + direction * notes.stride(0);
    const auto part = [&](int64_t i) { return own + (i * notes.size(1) + place) * width; };
    return {op.cell, count,
            width,   own + place * 4 * width,
            part(4), op.cell == Cell::kLstm ? part(5) : nullptr};
  }

  void share_directions(c10::function_ref<void(int64_t)> work) const {
    if (free_threads() == directions && starts.back() * gates * width >= (1 << 19))
      return for_each_part(directions, work);
    for (int64_t direction = 0; direction < directions; ++direction) work(direction);
  }

  // Calls `work(step, first row, rows, the rows' scratch)` for the steps from `begin` to `end`.
  void walk(int64_t begin, int64_t end, bool backwards,
            c10::function_ref<void(int64_t, int64_t, int64_t, float*)> work) const {
    const int64_t worth = (starts[end] - starts[begin]) * gates * width >> 19;
    const int64_t parts =
        std::max<int64_t>(std::min({free_threads(), batch / kFewestSequences, worth}), 1);
    for_each_part(parts, [&](int64_t part) {
      const int64_t first = part * batch / parts, last = (part + 1) * batch / parts;
      const Scratch scratch((last - first) * gates);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t step = backwards ? begin + end - 1 - i : i;
        if (op.rows[step] > first)
          work(step, first, std::min(op.rows[step], last) - first, scratch.get());
      }
    });
  }

  const RecurrentLayer& op;
  const Tensors& in;
  int64_t steps, directions, batch, width, inputs, gates;
  // Each step's first row in x.
  std::vector<int64_t> starts;
};

Tensors recurrent_forward(const RecurrentLayer& op, const Tensors& in) {
  const Recurrence r(op, in);
  const auto options = in[kX].options();
  const int64_t window = r.window(), windows = (r.steps + window - 1) / window,
                stride = r.directions * r.width;
  const at::Tensor y = at::empty({r.starts.back(), stride}, options);
  const at::Tensor h = in[kH].clone(), c = in[kC].defined() ? in[kC].clone() : at::Tensor();
  const at::Tensor notes = at::empty(
      {r.directions, r.starts[op.keeps_gates ? r.steps : window], r.notes_for_row()}, options);
  r.share_directions([&](int64_t direction) {
    const StepWeights of_x({r.weight(direction, kOfX), 1, r.inputs}, r.inputs, r.gates, windows);
    const StepWeights of_h({r.weight(direction, kOfH), 1, r.width}, r.width, r.gates, r.steps);
    for (int64_t i = 0; i < windows; ++i) {
      const int64_t begin = (direction == 0 ? i : windows - 1 - i) * window,
                    end = std::min(begin + window, r.steps);
      const int64_t first = r.starts[begin], forgotten = op.keeps_gates ? 0 : first;
      of_x.multiply(floats(in[kX]) + first * r.inputs, r.starts[end] - first,
                    r.cells(notes, direction, first - forgotten, 0).gates, 4 * r.width,
                    {.bias = r.weight(direction, kBiasOfX)});
      r.walk(begin, end, direction == 1,
             [&](int64_t step, int64_t row, int64_t count, float* sums) {
               const int64_t place = r.starts[step] + row;
               of_h.multiply(r.state(h, direction, row), count, sums, r.gates,
                             {.bias = r.weight(direction, kBiasOfH)});
               recur(r.cells(notes, direction, place - forgotten, count), sums,
                     r.state(h, direction, row), r.state(c, direction, row),
                     floats(y) + place * stride + direction * r.width, stride);
             });
    }
  });
  return c.defined() ? Tensors{y, h, c, notes} : Tensors{y, h, notes};
}

Tensors recurrent_backward(const RecurrentLayer& op, const BackwardArguments& arguments) {
  const Tensors& in = arguments.inputs;
  const Recurrence r(op, in);
  const at::Tensor &notes = arguments.outputs[0], &dy = arguments.gradients[0];
  const int64_t all = r.starts.back(), stride = r.directions * r.width;
  Tensors d(in.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (i == kH || (i == kC && in[i].defined())) {
      d[i] = arguments.gradients[i].clone();
    } else if (arguments.wanted[i]) {
      d[i] = at::empty_like(in[i]);
    }
  }
  const at::Tensor of_x = at::empty({r.directions, all, r.gates}, dy.options());
  const at::Tensor of_h = op.cell == Cell::kLstm ? of_x : at::empty_like(of_x);
  const auto slopes = [&](const at::Tensor& part, int64_t direction, int64_t place) {
    return floats(part) + (direction * all + place) * r.gates;
  };
  r.share_directions([&](int64_t direction) {
    const StepWeights weights({r.weight(direction, kOfH), r.width, 1}, r.gates, r.width, r.steps);
    r.walk(0, r.steps, direction == 0, [&](int64_t step, int64_t row, int64_t count, float*) {
      const int64_t place = r.starts[step] + row;
      recur_back(r.cells(notes, direction, place, count),
                 {floats(dy) + place * stride + direction * r.width, stride,
                  r.state(d[kH], direction, row), r.state(d[kC], direction, row),
                  slopes(of_x, direction, place), slopes(of_h, direction, place)});
      weights.multiply(slopes(of_h, direction, place), count, r.state(d[kH], direction, row),
                       r.width, {.accumulate = true});
    });
    const auto weight_gradient = [&](int64_t which, const at::Tensor& part, const float* factor,
                                     int64_t columns) {
      float* out = floats(d[kWeights + direction * kWeightsInDirection + which]);
      if (out != nullptr)
        multiply_on_threads({.rows = r.gates,
                             .columns = columns,
                             .depth = all,
                             .a = {slopes(part, direction, 0), 1, r.gates},
                             .b = {factor, columns, 1},
                             .out = out});
    };
    weight_gradient(kOfX, of_x, floats(in[kX]), r.inputs);
    weight_gradient(kOfH, of_h, r.cells(notes, direction, 0, 0).h_before, r.width);
  });
  for (int64_t direction = 0; direction < r.directions; ++direction) {
    at::Tensor* own = &d[kWeights + direction * kWeightsInDirection];
    if (own[kBiasOfX].defined()) at::sum_out(own[kBiasOfX], of_x[direction], 0);
    if (own[kBiasOfH].defined()) at::sum_out(own[kBiasOfH], of_h[direction], 0);
    if (!d[kX].defined()) continue;
    multiply_on_threads({.rows = all,
                         .columns = r.inputs,
                         .depth = r.gates,
                         .a = {slopes(of_x, direction, 0), r.gates, 1},
                         .b = {r.weight(direction, kOfX), r.inputs, 1},
                         .out = floats(d[kX]),
                         .epilogue = {.accumulate = direction > 0}});
  }
  return d;
}

const Backend<FusedKernel<RecurrentLayer>> kRecurrentLayer(c10::kCPU,
                                                           {recurrent_forward, recurrent_backward});

}  // namespace

Tensors RecurrentLayer::reference(const Tensors& in) const {
  Tensors weights(in.begin() + kWeights, in.end());
  std::erase_if(weights, [](const at::Tensor& weight) { return !weight.defined(); });
  const bool biased = in[kWeights + int{kBiasOfX}].defined(), both = in[kH].size(0) == 2;
  const at::Tensor sizes = at::tensor(rows, at::kLong);
  if (cell == Cell::kGru) {
    const auto [y, h] = at::compositeimplicitautograd::gru(in[kX], sizes, in[kH], weights, biased,
                                                           1, 0, false, both);
    return {y, h};
  }
  const auto [y, h, c] = at::compositeimplicitautograd::lstm(in[kX], sizes, {in[kH], in[kC]},
                                                             weights, biased, 1, 0, false, both);
  return {y, h, c};
}

}  // namespace tutti::ops::cpu
