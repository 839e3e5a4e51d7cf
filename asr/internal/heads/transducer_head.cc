#include "tutti/asr/internal/heads/transducer_head.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/asr/internal/heads/joint.h"
#include "tutti/asr/internal/heads/transducer_search.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/ops/dropout.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/internal/ops/transducer_moves.h"

namespace tutti::asr::internal {
namespace {

namespace nn = torch::nn;

// The paper gives none. This brings its three models within 5% of their sizes.
constexpr int64_t kWidestEmbedding = 320;

}  // namespace

TransducerHeadImpl::TransducerHeadImpl(const TransducerOptions& options, TransducerDesign design)
    : blank_(options.classes - 1), design_(std::move(design)) {
  const int64_t width = options.decoder_width;
  const int64_t embedded = design_.full_embedding ? width : std::min(width, kWidestEmbedding);
  embedding_ = register_module("embedding", nn::Embedding(options.classes, embedded));
  lstm_ = register_module(
      "lstm",
      nn::LSTM(nn::LSTMOptions(embedded, width).num_layers(design_.layers).batch_first(true)));
  dropout_ = options.encoder.dropout;
  from_encoder_ = register_module("from_encoder", Linear(options.encoder.width, width));
  from_predictor_ = register_module("from_predictor", Linear(width, width, /*with_bias=*/false));
  output_ = register_module("output",
                            Linear(width, options.classes + std::ssize(design_.moves.durations)));
}

void TransducerHeadImpl::freeze(ops::Packing packing) {
  const c10::AutoGradMode no_grad(false);
  const std::vector<at::Tensor> weights = lstm_->all_weights();
  for (size_t i = 0; i < weights.size(); i += 4) {
    gates_.emplace_back(at::cat({weights[i], weights[i + 1]}, 1), weights[i + 2] + weights[i + 3],
                        packing);
  }
  for (const at::Tensor& weight : weights) weight.set_data(at::empty({0}));
  // This one runs once for all frames, and so costs little.
  from_encoder_->freeze(ops::Packing::kFloat32);
  from_predictor_->freeze(packing);
  // What all classes share does not change their probabilities, but would make the rounding
  // coarser.
  const at::Tensor of_classes = output_->weight.slice(0, 0, blank_ + 1);
  of_classes.sub_(of_classes.mean(0));
  output_->freeze(packing);
}

at::Tensor TransducerHeadImpl::labels_of(const at::Tensor& targets, at::IntArrayRef lengths) const {
  const int64_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
  const at::Tensor labels =
      ops::labels_of(targets, indices_on(targets.device(), lengths), longest, blank_);
  TORCH_CHECK_VALUE(!labels.is_cpu() || !(labels.lt(0) | labels.gt(blank_)).any().item<bool>(),
                    "ConformerTransducer: targets must be from 0 to ", blank_ - 1);
  return labels;
}

std::tuple<at::Tensor, TransducerHeadImpl::State> TransducerHeadImpl::predict(
    const at::Tensor& tokens, std::optional<State> state) {
  // Many CPUs have no LSTM in bfloat16, and its state would drift in it.
  const base_internal::NoAutocast no_autocast;
  auto [outputs, after] = lstm_->forward(embedding_(tokens), std::move(state));
  return {from_predictor_(ops::counter_dropout(outputs, is_training() ? dropout_ : 0)),
          std::move(after)};
}

std::tuple<at::Tensor, TransducerHeadImpl::State> TransducerHeadImpl::predict_next(
    const at::Tensor& tokens, const State& state) {
  if (gates_.empty()) {
    const auto [predicted, after] = predict(tokens.unsqueeze(1), state);
    return {predicted.squeeze(1), after};
  }
  at::Tensor x = embedding_(tokens);
  std::vector<at::Tensor> outputs, cells;
  for (int64_t layer = 0; layer < std::ssize(gates_); ++layer) {
    // Input, forget, candidate and output.
    const auto gate = gates_[layer](at::cat({x, std::get<0>(state)[layer]}, 1)).chunk(4, 1);
    cells.push_back(gate[1].sigmoid() * std::get<1>(state)[layer] +
                    gate[0].sigmoid() * gate[2].tanh());
    x = outputs.emplace_back(gate[3].sigmoid() * cells.back().tanh());
  }
  return {from_predictor_(x), {at::stack(outputs), at::stack(cells)}};
}

at::Tensor TransducerHeadImpl::join(const at::Tensor& heard, const at::Tensor& predicted) {
  at::Tensor hidden = heard + predicted;
  return output_(design_.relu ? hidden.relu_() : hidden.tanh_());
}

at::Tensor TransducerHeadImpl::logits(const at::Tensor& encoded, const at::Tensor& targets,
                                      at::IntArrayRef target_lengths) {
  // The last label is always the blank, which also stands for the start.
  const at::Tensor predicted = std::get<0>(predict(labels_of(targets, target_lengths).roll(1, 1)));
  return join(from_encoder_(encoded).unsqueeze(2), predicted.unsqueeze(1));
}

at::Tensor TransducerHeadImpl::loss(const at::Tensor& encoded, at::IntArrayRef frames,
                                    const at::Tensor& targets, at::IntArrayRef target_lengths) {
  const at::Tensor labels = labels_of(targets, target_lengths);
  TORCH_CHECK_VALUE(
      !labels.is_cpu() || labels.ne(blank_).sum(1).equal(indices_on(at::kCPU, target_lengths)),
      "ConformerTransducer: a target holds ", blank_, ", which is the blank");
  const at::Tensor heard = from_encoder_(encoded);
  const at::Tensor predicted = std::get<0>(predict(labels.roll(1, 1)));
  const auto type = heard.scalar_type();
  const at::Tensor moves =
      joint_moves(heard, predicted.to(type), output_->weight.to(type), output_->bias.to(type),
                  labels, frames, target_lengths, design_);
  return ops::lattice_loss(moves, indices_on(moves.device(), frames),
                           indices_on(moves.device(), target_lengths), design_.moves.durations);
}

// A state is [1 + 2 * layers, width]: the predictor's output, and the LSTM's outputs and cells.
void TransducerHeadImpl::fill_in(const std::vector<Prediction*>& predictions,
                                 const at::Tensor& heard) {
  const int64_t layers = design_.layers;
  std::vector<int64_t> tokens;
  std::vector<at::Tensor> states;
  for (Prediction* each : predictions) {
    tokens.push_back(each->token);
    const auto before = std::move(each->before);
    states.push_back(
        before ? before->state
               : at::zeros({1 + 2 * layers, heard.size(1)}, embedding_->weight.options()));
  }
  const at::Tensor all = at::stack(states, 1);
  const auto [predicted, after] =
      predict_next(indices_on(heard.device(), tokens),
                   {all.narrow(0, 1, layers), all.narrow(0, 1 + layers, layers)});
  const at::Tensor next = at::cat({predicted.unsqueeze(0), std::get<0>(after), std::get<1>(after)});
  for (int64_t i = 0; i < std::ssize(predictions); ++i) predictions[i]->state = next.select(1, i);
}

std::vector<Hypothesis> TransducerHeadImpl::decode(const at::Tensor& encoded,
                                                   at::IntArrayRef frames,
                                                   const SearchOptions& search) {
  const c10::Device device = encoded.device();
  const at::Tensor heard = from_encoder_(encoded).flatten(0, 1);
  const auto score = [&](const std::vector<SearchMove>& moves) {
    std::vector<Prediction*> fresh;
    for (const SearchMove& move : moves) {
      if (!move.prediction->state.defined() && std::ranges::count(fresh, move.prediction) == 0)
        fresh.push_back(move.prediction);
    }
    if (!fresh.empty()) fill_in(fresh, heard);
    std::vector<int64_t> places;
    std::vector<at::Tensor> predicted;
    for (const SearchMove& move : moves) {
      places.push_back(move.row * encoded.size(1) + move.frame);
      predicted.push_back(move.prediction->state[0]);
    }
    const at::Tensor scores = join(heard.index_select(0, indices_on(device, places)),
                                   at::stack(predicted).to(heard.scalar_type()));
    return at::cat({scores.slice(1, 0, blank_ + 1).log_softmax(1, at::kFloat),
                    scores.slice(1, blank_ + 1).log_softmax(1, at::kFloat)},
                   1)
        .cpu();
  };
  return transducer_search(frames, blank_, search, score, design_.moves);
}

}  // namespace tutti::asr::internal
