#include <ATen/Functions.h>

#include <vector>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/mix/rows.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/mix.h"

namespace tutti::ops::cpu {
namespace {

struct MixShape {
  explicit MixShape(const Tensors& in)
      : images(in[Mix::kTerms].size(0)),
        terms(in[Mix::kScales].size(1)),
        channels(in[Mix::kScales].size(2)),
        size(in[Mix::kTerms].numel() / images),
        row(in[Mix::kScales].size(0) == 1 ? 0 : channels) {}
  int64_t images, terms, channels, size;
  // From one image's shift to the next.
  int64_t row;
};

Tensors mix_forward(const Mix&, const Tensors& in) {
  const MixShape s(in);
  const at::Tensor out = at::empty(in[Mix::kTerms].sizes(), in[Mix::kTerms].options());
  for_ranges(s.images, s.size * s.terms, [&](int64_t begin, int64_t end) {
    std::vector<const float*> terms(s.terms);
    for (int64_t b = begin; b < end; ++b) {
      for (int64_t t = 0; t < s.terms; ++t) terms[t] = floats(in[Mix::kTerms + t]) + b * s.size;
      mix_image(terms.data(), s.terms, floats(in[Mix::kScales]) + b * s.row * s.terms,
                floats(in[Mix::kShift]) + b * s.row, s.size / s.channels, s.channels,
                floats(out) + b * s.size);
    }
  });
  return {out};
}

Tensors mix_backward(const Mix&, const BackwardArguments& arguments) {
  const Tensors& in = arguments.inputs;
  const at::Tensor& slope = arguments.gradients[0];
  const std::vector<bool>& wanted = arguments.wanted;
  const MixShape s(in);
  Tensors result(in.size());
  result[Mix::kScales] = at::empty({s.images, s.terms, s.channels}, in[Mix::kScales].options());
  for (size_t i = Mix::kTerms; i < in.size(); ++i) {
    if (wanted[i]) result[i] = at::empty(in[i].sizes(), in[i].options());
  }
  for_ranges(s.images, s.size * s.terms, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      for (int64_t t = 0; t < s.terms; ++t) {
        mix_image_back(
            floats(slope) + b * s.size, floats(in[Mix::kTerms + t]) + b * s.size,
            floats(in[Mix::kScales]) + b * s.row * s.terms + t * s.channels, s.size / s.channels,
            s.channels,
            wanted[Mix::kTerms + t] ? floats(result[Mix::kTerms + t]) + b * s.size : nullptr,
            floats(result[Mix::kScales]) + (b * s.terms + t) * s.channels);
      }
    }
  });
  result[Mix::kScales] = result[Mix::kScales].sum_to_size(in[Mix::kScales].sizes());
  result[Mix::kShift] = slope.view({in[Mix::kShift].size(0), -1, s.channels}).sum(1);
  return result;
}

const Backend<FusedKernel<Mix>> kMix(c10::kCPU, {mix_forward, mix_backward});

}  // namespace
}  // namespace tutti::ops::cpu
