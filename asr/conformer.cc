#include "tutti/asr/conformer.h"

#include <c10/util/Exception.h>

#include <algorithm>

#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/asr/internal/encoder/subsampling.h"

namespace tutti::asr {
namespace {

void check_options(const ConformerOptions& o) {
  TORCH_CHECK_VALUE(o.bands > 0 && o.width > 0 && o.layers > 0 && o.heads > 0 &&
                        o.kernel_size > 0 && o.subsampling_channels > 0 &&
                        o.feed_forward_width >= 0,
                    "ConformerEncoder: every size must be positive");
  TORCH_CHECK_VALUE(o.width % 2 == 0 && o.width % o.heads == 0, "ConformerEncoder: width ", o.width,
                    " must be even and a multiple of the ", o.heads, " heads");
  TORCH_CHECK_VALUE(o.dropout >= 0 && o.dropout < 1, "ConformerEncoder: dropout ", o.dropout,
                    " must be at least 0 and below 1");
  const int64_t factor = o.subsampling_factor;
  TORCH_CHECK_VALUE(factor == 2 || factor == 4 || factor == 8 || factor == 16,
                    "ConformerEncoder: subsampling_factor must be 2, 4, 8 or 16, not ", factor);
  TORCH_CHECK_VALUE(encoded_length(o, o.bands) > 0, "ConformerEncoder: unpadded subsampling needs ",
                    2 * factor - 1, " bands, not ", o.bands);
}

}  // namespace

ConformerEncoderImpl::ConformerEncoderImpl(const ConformerOptions& options)
    : bands_(options.bands) {
  check_options(options);
  subsampling_ =
      register_module("subsampling", std::make_shared<internal::SubsamplingImpl>(options));
  blocks_ = register_module("blocks", std::make_shared<internal::ConformerBlocksImpl>(options));
}

std::tuple<at::Tensor, at::Tensor> ConformerEncoderImpl::forward(const at::Tensor& features,
                                                                 const at::Tensor& lengths) {
  TORCH_CHECK_VALUE(features.dim() == 3 && features.size(2) == bands_,
                    "ConformerEncoder: features must be [B, T, ", bands_, "], not ",
                    features.sizes());
  TORCH_CHECK_VALUE(lengths.dim() == 1 && lengths.size(0) == features.size(0) &&
                        c10::isIntegralType(lengths.scalar_type(), /*includeBool=*/false),
                    "ConformerEncoder: lengths must be ", features.size(0), " integers, not ",
                    lengths.toString(), lengths.sizes());
  // Reading lengths on a device would wait for it.
  TORCH_CHECK_VALUE(
      !lengths.is_cpu() || !(lengths.lt(0) | lengths.gt(features.size(1))).any().item<bool>(),
      "ConformerEncoder: lengths must be from 0 to ", features.size(1));
  const auto [x, frames] = subsampling_->forward(
      features, lengths.to(features.device(), at::kLong, /*non_blocking=*/!features.is_cpu()));
  return {blocks_->forward(x, frames), frames};
}

}  // namespace tutti::asr
