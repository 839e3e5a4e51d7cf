#include "tutti/asr/transducer.h"

#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <tuple>

#include "tutti/asr/internal/heads/transducer_head.h"

namespace tutti::asr {
namespace {

std::vector<int64_t> listed(const char* name, const at::Tensor& lengths, const at::Tensor& padded) {
  TORCH_CHECK_VALUE(lengths.dim() == 1 && lengths.size(0) == padded.size(0) &&
                        c10::isIntegralType(lengths.scalar_type(), /*includeBool=*/false),
                    "ConformerTransducer: ", name, " must be ", padded.size(0), " integers, not ",
                    lengths.toString(), lengths.sizes());
  const at::Tensor host = lengths.to(at::kCPU, at::kLong).contiguous();
  std::vector<int64_t> values(host.data_ptr<int64_t>(), host.data_ptr<int64_t>() + host.numel());
  for (const int64_t value : values) {
    TORCH_CHECK_VALUE(value >= 0 && value <= padded.size(1), "ConformerTransducer: ", name,
                      " must be from 0 to ", padded.size(1), ", not ", value);
  }
  return values;
}

std::vector<int64_t> lengths_of_targets(const at::Tensor& inputs, const at::Tensor& targets,
                                        const at::Tensor& lengths) {
  TORCH_CHECK_VALUE(targets.dim() == 2 && targets.size(0) == inputs.size(0) &&
                        c10::isIntegralType(targets.scalar_type(), /*includeBool=*/false),
                    "ConformerTransducer: targets must be integers [", inputs.size(0),
                    ", any], not ", targets.toString(), targets.sizes());
  return listed("target_lengths", lengths, targets);
}

std::vector<int64_t> encoded_lengths(const ConformerOptions& options, const at::Tensor& inputs,
                                     const at::Tensor& lengths) {
  std::vector<int64_t> frames = listed("input_lengths", lengths, inputs);
  for (int64_t& count : frames) count = encoded_length(options, count);
  return frames;
}

}  // namespace

ConformerTransducerImpl::ConformerTransducerImpl(const TransducerOptions& options)
    : encoder_options_(options.encoder) {
  TORCH_CHECK_VALUE(
      options.classes > 1 && options.decoder_width > 0,
      "ConformerTransducer: it needs at least 2 classes and a positive decoder_width");
  encoder_ = register_module("encoder", ConformerEncoder(options.encoder));
  head_ = register_module("transducer", std::make_shared<internal::TransducerHeadImpl>(options));
}

at::Tensor ConformerTransducerImpl::forward(const at::Tensor& inputs,
                                            const at::Tensor& input_lengths,
                                            const at::Tensor& targets,
                                            const at::Tensor& target_lengths) {
  const at::Tensor encoded = std::get<0>(encoder_(inputs, input_lengths));
  return head_->logits(encoded, targets, lengths_of_targets(inputs, targets, target_lengths));
}

at::Tensor ConformerTransducerImpl::loss(const at::Tensor& inputs, const at::Tensor& input_lengths,
                                         const at::Tensor& targets,
                                         const at::Tensor& target_lengths) {
  const at::Tensor encoded = std::get<0>(encoder_(inputs, input_lengths));
  return head_->loss(encoded, encoded_lengths(encoder_options_, inputs, input_lengths), targets,
                     lengths_of_targets(inputs, targets, target_lengths));
}

std::vector<Hypothesis> ConformerTransducerImpl::recognize(const at::Tensor& inputs,
                                                           const at::Tensor& input_lengths,
                                                           int64_t beam) {
  TORCH_CHECK_VALUE(beam > 0, "ConformerTransducer: beam must be positive, not ", beam);
  const c10::AutoGradMode no_grad(false);
  const at::Tensor encoded = std::get<0>(encoder_(inputs, input_lengths));
  return head_->decode(encoded, encoded_lengths(encoder_options_, inputs, input_lengths), beam);
}

}  // namespace tutti::asr
