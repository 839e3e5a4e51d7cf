#include "tutti/asr/internal/heads/transducer_head.h"

#include <ATen/Functions.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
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

TransducerHeadImpl::TransducerHeadImpl(const TransducerOptions& options)
    : blank_(options.classes - 1) {
  const int64_t width = options.decoder_width;
  const int64_t embedded = std::min(width, kWidestEmbedding);
  embedding_ = register_module("embedding", nn::Embedding(options.classes, embedded));
  lstm_ = register_module("lstm", nn::LSTM(nn::LSTMOptions(embedded, width).batch_first(true)));
  dropout_ = options.encoder.dropout;
  from_encoder_ = register_module("from_encoder", Linear(options.encoder.width, width));
  from_predictor_ = register_module("from_predictor", Linear(width, width, /*with_bias=*/false));
  output_ = register_module("output", Linear(width, options.classes));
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

at::Tensor TransducerHeadImpl::logits(const at::Tensor& encoded, const at::Tensor& targets,
                                      at::IntArrayRef target_lengths) {
  // The last label is always the blank, which also stands for the start.
  const at::Tensor predicted = std::get<0>(predict(labels_of(targets, target_lengths).roll(1, 1)));
  return output_((from_encoder_(encoded).unsqueeze(2) + predicted.unsqueeze(1)).tanh_());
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
  const at::Tensor moves = joint_moves(heard, predicted.to(type), output_->weight.to(type),
                                       output_->bias.to(type), labels, frames, target_lengths);
  return ops::lattice_loss(moves, indices_on(moves.device(), frames),
                           indices_on(moves.device(), target_lengths));
}

std::vector<Hypothesis> TransducerHeadImpl::decode(const at::Tensor& encoded,
                                                   at::IntArrayRef frames, int64_t beam) {
  const c10::Device device = encoded.device();
  const at::Tensor heard = from_encoder_(encoded).flatten(0, 1);
  // One entry for each hypothesis of the last round; before the first, the start.
  auto [predicted, state] = predict(indices_on(device, {blank_}).unsqueeze(1));
  const auto score = [&](const std::vector<SearchMove>& moves) {
    std::vector<int64_t> parents, places, emitters, tokens;
    for (const SearchMove& move : moves) {
      if (move.token != blank_) {
        emitters.push_back(std::ssize(parents));
        tokens.push_back(move.token);
      }
      parents.push_back(move.parent);
      places.push_back(move.row * encoded.size(1) + move.frame);
    }
    const auto pick = [](const State& all, const at::Tensor& index) {
      return State(std::get<0>(all).index_select(1, index),
                   std::get<1>(all).index_select(1, index));
    };
    const at::Tensor kept = indices_on(device, parents);
    predicted = predicted.index_select(0, kept);
    state = pick(state, kept);
    if (!emitters.empty()) {
      const at::Tensor changed = indices_on(device, emitters);
      const auto [next, after] =
          predict(indices_on(device, tokens).unsqueeze(1), pick(state, changed));
      predicted.index_copy_(0, changed, next);
      std::get<0>(state).index_copy_(1, changed, std::get<0>(after));
      std::get<1>(state).index_copy_(1, changed, std::get<1>(after));
    }
    const at::Tensor now = heard.index_select(0, indices_on(device, places));
    return output_((now + predicted.squeeze(1)).tanh_()).log_softmax(1, at::kFloat).cpu();
  };
  return transducer_search(frames, blank_, beam, score);
}

}  // namespace tutti::asr::internal
