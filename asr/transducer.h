#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/asr/conformer.h"
#include "tutti/asr/hypothesis.h"

namespace tutti::asr {

namespace internal {
class TransducerHeadImpl;
}

struct TransducerOptions {
  ConformerOptions encoder = {};
  // The tokens and the blank, which is the last class.
  int64_t classes = 1025;
  // Of the predictor's LSTM and of the joint network.
  int64_t decoder_width = 320;
};

// A Conformer encoder, a one-layer LSTM predictor and a joint network (Graves 2012).
//
//   inputs          [B, T, bands]
//   targets         [B, any] integers below classes - 1, on the inputs' device
//   both lengths    [B] integers, on the CPU or that device
//
// Rows may come in any order, and padding may hold anything. As for any module, one thread at a
// time may train it. Bad options or arguments throw c10::ValueError.
class ConformerTransducerImpl : public torch::nn::Module {
 public:
  explicit ConformerTransducerImpl(const TransducerOptions& options);

  // Logits [B, T', U + 1, classes], where U is the longest target. That differs between replicas,
  // so join them with dp::padded or dp::Options::pad_value.
  at::Tensor forward(const at::Tensor& inputs, const at::Tensor& input_lengths,
                     const at::Tensor& targets, const at::Tensor& target_lengths);

  // Each row's negative log-likelihood, [B]: kernels::transducer_loss of forward(), but the logits
  // exist only a few frames of one row at a time. With lengths on the CPU it waits for no device.
  at::Tensor loss(const at::Tensor& inputs, const at::Tensor& input_lengths,
                  const at::Tensor& targets, const at::Tensor& target_lengths);

  // One result a row, by a search that keeps `beam` hypotheses; 1 is greedy. Call eval() first.
  std::vector<Hypothesis> recognize(const at::Tensor& inputs, const at::Tensor& input_lengths,
                                    int64_t beam = 1);

 private:
  ConformerOptions encoder_options_;
  ConformerEncoder encoder_{nullptr};
  std::shared_ptr<internal::TransducerHeadImpl> head_;
};
TORCH_MODULE(ConformerTransducer);

}  // namespace tutti::asr
