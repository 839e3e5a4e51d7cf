#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/heads/head.h"

// Connectionist temporal classification. The blank is the last class.
namespace tutti::asr::internal {

// The fewest frames that can spell `target`: one for each token, and a blank between repeats.
int64_t ctc_min_frames(std::span<const int64_t> target);

// Head::loss for logits [B, T, classes].
at::Tensor ctc_losses(const at::Tensor& logits, at::IntArrayRef frames, const at::Tensor& targets,
                      at::IntArrayRef target_lengths);

// Head::decode for such logits: the frames' best classes, or a prefix beam search.
std::vector<Hypothesis> ctc_search(const at::Tensor& logits, at::IntArrayRef frames,
                                   const SearchOptions& search);

class CtcHeadImpl : public Head {
 public:
  CtcHeadImpl(int64_t width, int64_t classes);

  at::Tensor loss(const at::Tensor& encoded, at::IntArrayRef frames, const at::Tensor& targets,
                  at::IntArrayRef target_lengths) override;
  std::vector<Hypothesis> decode(const at::Tensor& encoded, at::IntArrayRef frames,
                                 const SearchOptions& search) override;
  // So small a layer gains nothing from 8 bits.
  void freeze(ops::Packing) override { output->freeze(ops::Packing::kFloat32); }

  Linear output{nullptr};
};

}  // namespace tutti::asr::internal
