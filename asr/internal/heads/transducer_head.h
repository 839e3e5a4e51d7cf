#pragma once

#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/rnn.h>

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/heads/head.h"
#include "tutti/asr/internal/heads/transducer_design.h"
#include "tutti/asr/internal/heads/transducer_search.h"
#include "tutti/asr/transducer.h"

// The transducer head: an LSTM predictor over the labels so far, and a joint network that combines
// it with each encoder frame.
namespace tutti::asr::internal {

// logits(t, u) = output(tanh(from_encoder(frame t) + from_predictor(LSTM(blank, u labels)))).
class TransducerHeadImpl : public Head {
 public:
  explicit TransducerHeadImpl(const TransducerOptions& options, TransducerDesign design = {});

  // [B, T, longest target + 1, classes]
  at::Tensor logits(const at::Tensor& encoded, const at::Tensor& targets,
                    at::IntArrayRef target_lengths);

  at::Tensor loss(const at::Tensor& encoded, at::IntArrayRef frames, const at::Tensor& targets,
                  at::IntArrayRef target_lengths) override;
  std::vector<Hypothesis> decode(const at::Tensor& encoded, at::IntArrayRef frames,
                                 const SearchOptions& search) override;
  void freeze(ops::Packing packing) override;

 private:
  using State = std::tuple<at::Tensor, at::Tensor>;

  // [B, longest + 1]: each cell's next label.
  at::Tensor labels_of(const at::Tensor& targets, at::IntArrayRef lengths) const;
  // tokens [B, U] -> [B, U, width], and the LSTM's state after them.
  std::tuple<at::Tensor, State> predict(const at::Tensor& tokens, std::optional<State> state = {});
  // The same for one token a row, [B]. This also works once the head is frozen.
  std::tuple<at::Tensor, State> predict_next(const at::Tensor& tokens, const State& state);
  void fill_in(const std::vector<Prediction*>& predictions, const at::Tensor& heard);
  at::Tensor join(const at::Tensor& heard, const at::Tensor& predicted);

  int64_t blank_;
  TransducerDesign design_;
  torch::nn::Embedding embedding_{nullptr};
  torch::nn::LSTM lstm_{nullptr};
  // Once it is frozen: each layer's gates, from its input and its last output side by side.
  std::vector<ops::PackedLinear> gates_;
  double dropout_ = 0;
  Linear from_encoder_{nullptr};
  Linear from_predictor_{nullptr};
  Linear output_{nullptr};
};

}  // namespace tutti::asr::internal
