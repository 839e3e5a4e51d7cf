// LibTorch builds these operators of many small ones, so ours take their place above autograd too.

#include "tutti/internal/ops/cpu/stock.h"

#include <ATen/Functions.h>
#include <ATen/ops/gru_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/lstm_compositeimplicitautograd_dispatch.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>

#include "tutti/internal/ops/cpu/recurrent/layer.h"

namespace tutti::ops::cpu {
namespace {

// What all four operators take after their input. Its functions return y, h and maybe c, or nothing
// if LibTorch must take the call.
struct RecurrentStack {
  Tensors run_padded(const at::Tensor& input, bool batch_first) const {
    if (!is_plain(input) || input.dim() != 3) return {};
    const at::Tensor x = batch_first ? input.transpose(0, 1) : input;
    if (!covers(x, x.size(1))) return {};
    Tensors out = run(x.flatten(0, 1), std::vector(x.size(0), x.size(1)));
    out[0] = out[0].view({x.size(0), x.size(1), -1});
    if (batch_first) out[0] = out[0].transpose(0, 1);
    return out;
  }

  Tensors run_packed(const at::Tensor& x, const at::Tensor& sizes) const {
    if (!is_plain(x) || x.dim() != 2 || !sizes.is_cpu() || sizes.scalar_type() != at::kLong ||
        sizes.dim() != 1 || !sizes.is_contiguous())
      return {};
    const std::vector<int64_t> rows(sizes.data_ptr<int64_t>(),
                                    sizes.data_ptr<int64_t>() + sizes.numel());
    const bool fits = c10::sum_integers(rows) == x.size(0) &&
                      std::ranges::is_sorted(rows, std::greater()) && rows.back() > 0;
    return fits && covers(x, rows[0]) ? run(x, rows) : Tensors();
  }

  bool covers(const at::Tensor& x, int64_t batch) const {
    const int64_t directions = both ? 2 : 1, each = biased ? 4 : 2;
    Tensors all = {x};
    for (const at::TensorList list : {state, weights})
      all.insert(all.end(), list.begin(), list.end());
    if (!std::ranges::all_of(all, &at::Tensor::defined) ||
        !Backend<FusedKernel<RecurrentLayer>>::choose(all) ||
        state.size() != (cell == Cell::kLstm ? 2 : 1) || state[0].dim() != 3 ||
        std::ssize(weights) != layers * directions * each || !(dropout >= 0 && dropout <= 1)) {
      return false;
    }
    const int64_t width = state[0].size(2), gates = gates_of(cell) * width;
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const int64_t inputs = i < directions * each ? x.size(-1) : directions * width;
      if (i % each < 2 ? !weights[i].sizes().equals({gates, i % each == 0 ? inputs : width})
                       : !weights[i].sizes().equals({gates}))
        return false;
    }
    return std::ranges::all_of(state, [&](const at::Tensor& each) {
      return each.sizes().equals({layers * directions, batch, width});
    });
  }

  Tensors run(at::Tensor x, const std::vector<int64_t>& rows) const {
    const int64_t directions = both ? 2 : 1;
    std::vector<Tensors> states(state.size());
    const auto* next = weights.begin();
    for (int64_t layer = 0; layer < layers; ++layer) {
      Tensors in(RecurrentLayer::kWeights);
      in[0] = layer > 0 && train && dropout > 0 ? at::dropout(x, dropout, train) : x;
      for (size_t i = 0; i < state.size(); ++i)
        in[1 + i] = layers == 1 ? state[i] : state[i].narrow(0, layer * directions, directions);
      for (int64_t i = 0; i < 4 * directions; ++i)
        in.push_back(biased || i % 4 < 2 ? *next++ : at::Tensor());
      const Tensors out =
          run_fused(RecurrentLayer{cell, rows, torch::autograd::compute_requires_grad(in)}, in);
      x = out[0];
      for (size_t i = 0; i < state.size(); ++i) states[i].push_back(out[1 + i]);
    }
    Tensors out = {x};
    for (const Tensors& each : states) out.push_back(layers == 1 ? each[0] : at::cat(each));
    return out;
  }

  Cell cell;
  at::TensorList state, weights;
  bool biased;
  int64_t layers;
  double dropout;
  bool train, both;
};

ThreeTensors fast_lstm(const at::Tensor& x, at::TensorList state, at::TensorList weights,
                       bool biased, int64_t layers, double dropout, bool train, bool both,
                       bool batch_first) {
  const Tensors out =
      RecurrentStack{Cell::kLstm, state, weights, biased, layers, dropout, train, both}.run_padded(
          x, batch_first);
  if (!out.empty()) return {out[0], out[1], out[2]};
  return at::compositeimplicitautograd::lstm(x, state, weights, biased, layers, dropout, train,
                                             both, batch_first);
}

ThreeTensors fast_packed_lstm(const at::Tensor& x, const at::Tensor& sizes, at::TensorList state,
                              at::TensorList weights, bool biased, int64_t layers, double dropout,
                              bool train, bool both) {
  const Tensors out =
      RecurrentStack{Cell::kLstm, state, weights, biased, layers, dropout, train, both}.run_packed(
          x, sizes);
  if (!out.empty()) return {out[0], out[1], out[2]};
  return at::compositeimplicitautograd::lstm(x, sizes, state, weights, biased, layers, dropout,
                                             train, both);
}

std::tuple<at::Tensor, at::Tensor> fast_gru(const at::Tensor& x, const at::Tensor& state,
                                            at::TensorList weights, bool biased, int64_t layers,
                                            double dropout, bool train, bool both,
                                            bool batch_first) {
  const Tensors out =
      RecurrentStack{Cell::kGru, state, weights, biased, layers, dropout, train, both}.run_padded(
          x, batch_first);
  if (!out.empty()) return {out[0], out[1]};
  return at::compositeimplicitautograd::gru(x, state, weights, biased, layers, dropout, train, both,
                                            batch_first);
}

std::tuple<at::Tensor, at::Tensor> fast_packed_gru(const at::Tensor& x, const at::Tensor& sizes,
                                                   const at::Tensor& state, at::TensorList weights,
                                                   bool biased, int64_t layers, double dropout,
                                                   bool train, bool both) {
  const Tensors out =
      RecurrentStack{Cell::kGru, state, weights, biased, layers, dropout, train, both}.run_packed(
          x, sizes);
  if (!out.empty()) return {out[0], out[1]};
  return at::compositeimplicitautograd::gru(x, sizes, state, weights, biased, layers, dropout,
                                            train, both);
}

}  // namespace

void override_recurrent(torch::Library& cpu_or_autograd) {
  cpu_or_autograd.impl("lstm.input", TORCH_FN(fast_lstm));
  cpu_or_autograd.impl("lstm.data", TORCH_FN(fast_packed_lstm));
  cpu_or_autograd.impl("gru.input", TORCH_FN(fast_gru));
  cpu_or_autograd.impl("gru.data", TORCH_FN(fast_packed_gru));
}

}  // namespace tutti::ops::cpu
