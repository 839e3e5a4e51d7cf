#include "tutti/internal/ops/mix.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tutti/internal/ops/cuda/images/mix_kernels.h"
#include "tutti/internal/ops/cuda/launch.h"

namespace tutti::ops::cuda {
namespace {

int64_t pixels_in_row(const Tensors& in) {
  return in[Mix::kTerms].numel() / in[Mix::kShift].numel();
}

// As many terms as one launch takes, from the term `first` on.
MixTerms terms_from(int64_t first, const Tensors& in, Launch& launch) {
  const at::Tensor& scales = in[Mix::kScales];
  MixTerms terms{
      .values = {},
      .scales = launch.floats(scales),
      .rows = scales.size(0),
      .pixels = pixels_in_row(in),
      .channels = scales.size(2),
      .all = scales.size(1),
      .first = first,
      .count = static_cast<int>(std::min<int64_t>(MixTerms::kMost, scales.size(1) - first))};
  for (int t = 0; t < terms.count; ++t)
    terms.values[t] = launch.floats(in[Mix::kTerms + first + t]);
  return terms;
}

Tensors mix_forward(const Mix&, const Tensors& in) {
  const at::Tensor& like = in[Mix::kTerms];
  const int64_t all = in[Mix::kScales].size(1);
  at::ScalarType type = like.scalar_type();
  for (const at::Tensor& input : in) type = at::promote_types(type, input.scalar_type());
  at::Tensor sum;
  for (int64_t first = 0; first < all; first += MixTerms::kMost) {
    const bool last = first + MixTerms::kMost >= all;
    const at::Tensor out = at::empty(like.sizes(), like.options().dtype(last ? type : at::kFloat));
    Launch launch(like.device());
    launch.run(
        thread_for_each_run(out.numel() / in[Mix::kScales].size(2), in[Mix::kScales].size(2)),
        AddTerms{.terms = terms_from(first, in, launch),
                 .shift = launch.floats(in[Mix::kShift]),
                 .earlier = launch.floats(sum),
                 .out = launch.floats(out)});
    sum = out;
  }
  return {sum};
}

Tensors mix_backward(const Mix&, const BackwardArguments& arguments) {
  const Tensors& in = arguments.inputs;
  const at::Tensor& scales = in[Mix::kScales];
  const int64_t rows = scales.size(0), all = scales.size(1), channels = scales.size(2);
  const int64_t parts = divide_up(pixels_in_row(in), AddTermsBack::kPixelsInPart);
  const at::Tensor sums =
      at::empty({rows, parts, all + 1, channels}, scales.options().dtype(at::kFloat));
  Tensors result(in.size());
  for (size_t i = Mix::kTerms; i < in.size(); ++i) {
    if (arguments.wanted[i]) result[i] = at::empty(in[i].sizes(), in[i].options());
  }
  for (int64_t first = 0; first < all; first += MixTerms::kMost) {
    Launch launch(scales.device());
    AddTermsBack kernel{.terms = terms_from(first, in, launch),
                        .dy = launch.floats(arguments.gradients[0]),
                        .gradients = {},
                        .sums = launch.data<float>(sums),
                        .parts = parts};
    for (int t = 0; t < kernel.terms.count; ++t) {
      kernel.gradients[t] = launch.floats(result[Mix::kTerms + first + t]);
    }
    launch.run(thread_for_each(rows * parts * kernel.terms.count * channels), kernel);
  }
  if (arguments.wanted[Mix::kScales] || arguments.wanted[Mix::kShift]) {
    const at::Tensor total = sums.sum(1);
    result[Mix::kScales] = total.narrow(1, 0, all);
    result[Mix::kShift] = total.select(1, all);
  }
  return result;
}

const GpuBackend<FusedKernel<Mix>> kMix({mix_forward, mix_backward});

}  // namespace
}  // namespace tutti::ops::cuda
