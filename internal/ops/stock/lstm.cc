// One direction of one LSTM layer, which LibTorch hands to oneDNN. All products that do not depend
// on the step before are done at once. Rows are independent, so each thread takes some through all
// the steps without waiting for the others.

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mkldnn_rnn_layer_backward_cpu_dispatch.h>
#include <ATen/ops/mkldnn_rnn_layer_cpu_dispatch.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "tutti/internal/ops/cpu/product.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/stock/kernels.h"
#include "tutti/internal/ops/stock/vectors/lstm_cells.h"
#include "tutti/internal/ops/stock/vectors/scratch.h"

namespace tutti::ops::stock {
namespace {

using at::Tensor;

constexpr int64_t kLstmMode = 2;
// A product with fewer rows waits for its weights.
constexpr int64_t kFewestSequences = 4;
// Without gradients, the workspace serves so many rows of all steps at a time.
constexpr int64_t kRowsInWindow = 1024;

// The workspace holds the activated gates [steps, rows, 4 * width], and then c [steps, rows,
// width].
struct Recurrence {
  Recurrence(const Tensor& x, int64_t hidden, bool backwards)
      : steps(x.size(0)), rows(x.size(1)), inputs(x.size(2)), width(hidden), reverse(backwards) {}

  // Where the `step`-th step to be taken has the given row, in rows.
  int64_t place(int64_t step, int64_t row = 0) const {
    return (reverse ? steps - 1 - step : step) * rows + row;
  }
  int64_t all_rows() const { return steps * rows; }
  float* c(const Tensor& workspace) const { return floats(workspace) + all_rows() * 4 * width; }

  cpu::Cells cells(const Tensor& workspace, const Tensor& c0, int64_t step, int64_t row,
                   int64_t count) const {
    return {.rows = count,
            .width = width,
            .gates = floats(workspace) + place(step, row) * 4 * width,
            .c_before =
                step == 0 ? floats(c0) + row * width : c(workspace) + place(step - 1, row) * width,
            .c = c(workspace) + place(step, row) * width};
  }

  void share_rows(c10::function_ref<void(int64_t row, int64_t count)> work) const {
    const int64_t parts = std::min<int64_t>(at::get_num_threads(), rows / kFewestSequences);
    cpu::for_each_part(parts, [&](int64_t part) {
      work(part * rows / parts, (part + 1) * rows / parts - part * rows / parts);
    });
  }

  int64_t steps, rows, inputs, width;
  bool reverse;
};

cpu::Scratch packed(const cpu::Matrix& b, int64_t depth, int64_t columns) {
  cpu::Scratch memory(cpu::packed_size(depth, columns));
  cpu::pack(b, depth, columns, memory.get());
  return memory;
}

bool has_shape(const Tensor& tensor, at::IntArrayRef sizes) {
  return is_plain(tensor) && tensor.sizes() == sizes && tensor.is_contiguous();
}

struct Weights {
  Tensor of_x, bias;
  cpu::Scratch packed_of_h;
};

// Writes y, and returns the last h and c.
std::pair<Tensor, Tensor> run_steps(const Recurrence& r, const Weights& weights, const Tensor& x,
                                    const Tensor& h0, const Tensor& c0, const Tensor& workspace,
                                    const Tensor& y) {
  const int64_t width = r.width;
  cpu::multiply_on_threads({.rows = r.all_rows(),
                            .columns = 4 * width,
                            .depth = r.inputs,
                            .a = {floats(x), r.inputs, 1},
                            .b = {floats(weights.of_x), 1, r.inputs},
                            .bias = floats(weights.bias),
                            .out = floats(workspace)});
  r.share_rows([&](int64_t row, int64_t count) {
    const float* h = floats(h0) + row * width;
    for (int64_t step = 0; step < r.steps; ++step) {
      const cpu::Cells cells = r.cells(workspace, c0, step, row, count);
      cpu::multiply({.rows = count,
                     .columns = 4 * width,
                     .depth = width,
                     .a = {h, width, 1},
                     .out = cells.gates,
                     .accumulate = true,
                     .packed_b = weights.packed_of_h.get()});
      float* next = floats(y) + r.place(step, row) * width;
      cpu::lstm_step(cells, next);
      h = next;
    }
  });
  const auto last_of = [&](const float* all) {
    Tensor last = at::empty(h0.sizes(), x.options());
    std::copy_n(all + r.place(r.steps - 1) * width, last.numel(), floats(last));
    return last;
  };
  return {last_of(floats(y)), last_of(r.c(workspace))};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> fast_lstm(
    const Tensor& x, const Tensor& w_x, const Tensor& w_h, const Tensor& b_x, const Tensor& b_h,
    const Tensor& h0, const Tensor& c0, bool reverse, at::IntArrayRef batch_sizes, int64_t mode,
    int64_t width, int64_t layers, bool biased, bool bidirectional, bool batch_first, bool train) {
  if (mode != kLstmMode || !batch_sizes.empty() || x.dim() != 3 || !has_shape(x, x.sizes()) ||
      x.size(1) < kFewestSequences || !has_shape(w_x, {4 * width, x.size(2)}) ||
      !has_shape(w_h, {4 * width, width}) || !has_shape(h0, {x.size(1), width}) ||
      !has_shape(c0, h0.sizes()) ||
      (biased && !(has_shape(b_x, {4 * width}) && has_shape(b_h, {4 * width})))) {
    return at::cpu::mkldnn_rnn_layer(x, w_x, w_h, b_x, b_h, h0, c0, reverse, batch_sizes, mode,
                                     width, layers, biased, bidirectional, batch_first, train);
  }
  // As in LibTorch, this decides whether there is a workspace for the backward pass.
  const bool keeps_all = c10::GradMode::is_enabled();
  const int64_t steps = x.size(0), rows = x.size(1);
  const int64_t window = keeps_all ? steps : std::clamp<int64_t>(kRowsInWindow / rows, 1, steps);
  const Tensor y = at::empty({steps, rows, width}, x.options());
  const Tensor workspace = at::empty({window * rows * 5 * width}, x.options());
  const Weights weights{w_x, biased ? b_x.add(b_h) : Tensor(),
                        packed({floats(w_h), 1, width}, width, 4 * width)};
  Tensor h = h0, c = c0;
  for (int64_t done = 0; done < steps; done += window) {
    const int64_t count = std::min(window, steps - done);
    const int64_t first = reverse ? steps - done - count : done;
    const Tensor part = x.narrow(0, first, count);
    std::tie(h, c) = run_steps(Recurrence(part, width, reverse), weights, part, h, c, workspace,
                               y.narrow(0, first, count));
  }
  return {y, h, c, keeps_all ? workspace : Tensor()};
}

// Returns the gates' gradient. `dh` and `dc` go from the last state's gradients to the first's.
Tensor run_steps_back(const Recurrence& r, const Tensor& workspace, const Tensor& w_h,
                      const Tensor& c0, const Tensor& dy, const Tensor& dh, const Tensor& dc) {
  const int64_t width = r.width;
  Tensor dgates = at::empty({r.all_rows(), 4 * width}, c0.options());
  const cpu::Scratch weights = packed({floats(w_h), width, 1}, 4 * width, width);
  r.share_rows([&](int64_t row, int64_t count) {
    for (int64_t step = r.steps - 1; step >= 0; --step) {
      float* slopes = floats(dgates) + r.place(step, row) * 4 * width;
      cpu::lstm_step_back(r.cells(workspace, c0, step, row, count), floats(dh) + row * width,
                          dy.defined() ? floats(dy) + r.place(step, row) * width : nullptr,
                          floats(dc) + row * width, slopes);
      cpu::multiply({.rows = count,
                     .columns = width,
                     .depth = 4 * width,
                     .a = {slopes, 4 * width, 1},
                     .out = floats(dh) + row * width,
                     .packed_b = weights.get()});
    }
  });
  return dgates;
}

// `dweight` [gates, columns] gets the product of so many rows of the gates' gradient and of `in`.
void weight_product(const float* dgates, const float* in, int64_t rows, const Tensor& dweight,
                    bool accumulate) {
  cpu::multiply_on_threads({.rows = dweight.size(0),
                            .columns = dweight.size(1),
                            .depth = rows,
                            .a = {dgates, 1, dweight.size(0)},
                            .b = {in, dweight.size(1), 1},
                            .out = floats(dweight),
                            .accumulate = accumulate});
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> fast_lstm_backward(
    const Tensor& x, const Tensor& w_x, const Tensor& w_h, const Tensor& b_x, const Tensor& b_h,
    const Tensor& h0, const Tensor& c0, const Tensor& y, const Tensor& h, const Tensor& c,
    const MaybeTensor& of_y, const MaybeTensor& of_h, const MaybeTensor& of_c, bool reverse,
    int64_t mode, int64_t width, int64_t layers, bool biased, bool train, bool bidirectional,
    at::IntArrayRef batch_sizes, bool batch_first, const Tensor& workspace) {
  // oneDNN's workspace is of bytes.
  if (!is_plain(workspace)) {
    return at::cpu::mkldnn_rnn_layer_backward(x, w_x, w_h, b_x, b_h, h0, c0, y, h, c, of_y, of_h,
                                              of_c, reverse, mode, width, layers, biased, train,
                                              bidirectional, batch_sizes, batch_first, workspace);
  }
  const auto state_gradient = [&](const MaybeTensor& given) {
    return given && given->defined() ? given->clone(at::MemoryFormat::Contiguous)
                                     : at::zeros(h0.sizes(), x.options());
  };
  const Recurrence r(x, width, reverse);
  const Tensor dh = state_gradient(of_h), dc = state_gradient(of_c);
  const Tensor dgates =
      run_steps_back(r, workspace.contiguous(), w_h.contiguous(), c0.contiguous(),
                     of_y && of_y->defined() ? of_y->contiguous() : Tensor(), dh, dc);
  const auto gates_at = [&](int64_t place) { return floats(dgates) + place * 4 * width; };

  const Tensor dw_x = at::empty(w_x.sizes(), x.options()),
               dw_h = at::empty(w_h.sizes(), x.options());
  weight_product(gates_at(0), floats(x.contiguous()), r.all_rows(), dw_x, false);
  weight_product(gates_at(r.place(0)), floats(h0.contiguous()), r.rows, dw_h, false);
  if (r.steps > 1) {
    weight_product(gates_at(reverse ? 0 : r.rows),
                   floats(y.contiguous()) + (reverse ? r.rows * width : 0), r.all_rows() - r.rows,
                   dw_h, true);
  }
  // The operator is not told which gradients are wanted, and the first layer's input seldom needs
  // one.
  const Tensor dx = x.requires_grad() ? at::empty(x.sizes(), x.options()) : Tensor();
  if (dx.defined()) {
    cpu::multiply_on_threads({.rows = r.all_rows(),
                              .columns = r.inputs,
                              .depth = 4 * width,
                              .a = {gates_at(0), 4 * width, 1},
                              .b = {floats(w_x), w_x.stride(0), w_x.stride(1)},
                              .out = floats(dx)});
  }
  const Tensor dbias = dgates.sum(0);
  return {dx, dw_x, dw_h, dbias, dbias.clone(), dh, dc};
}

}  // namespace

void override_lstm(torch::Library& cpu) {
  cpu.impl("mkldnn_rnn_layer", TORCH_FN(fast_lstm));
  cpu.impl("mkldnn_rnn_layer_backward", TORCH_FN(fast_lstm_backward));
}

}  // namespace tutti::ops::stock
