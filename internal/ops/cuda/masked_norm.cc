#include "tutti/internal/ops/masked_norm.h"

#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/ops/cuda/device/masked_norm.h"
#include "tutti/internal/ops/cuda/launch.h"

namespace tutti::ops::cuda {
namespace {

constexpr int64_t kRowsInSlice = 128;
constexpr int64_t kMostSlices = 64;

at::Tensor empty_float32(at::IntArrayRef shape, const at::Tensor& like) {
  return at::empty(shape, like.options().dtype(at::kFloat));
}

NormColumns columns_of(Launch& launch, const at::Tensor& x, const MaskedRows& rows) {
  return {.x = launch.floats(x),
          .padding = launch.data<bool>(rows.padding),
          .moments = launch.data<float>(rows.moments),
          .rows = x.size(0),
          .channels = x.size(1),
          .slices = std::min(kMostSlices, divide_up(x.size(0), kRowsInSlice)),
          .eps = static_cast<float>(rows.eps)};
}

// The grid of a kernel that sums slices, and room for their sums.
template <class Sum>
struct Slices {
  Slices(Launch& launch, const NormColumns& columns, const at::Tensor& x)
      : grid{.blocks = columns.slices * divide_up(columns.channels, kWarp),
             .shared_bytes = kBlock * sizeof(Sum)},
        parts(reinterpret_cast<Sum*>(launch.data<float>(
            empty_float32({columns.slices, columns.channels, sizeof(Sum) / sizeof(float)}, x)))) {}

  Grid grid;
  Sum* parts;
};

at::Tensor measure_rows(const at::Tensor& x, const at::Tensor& padding) {
  at::Tensor moments = empty_float32({3, x.size(1)}, x);
  Launch launch(x.device());
  const NormColumns columns = columns_of(launch, x, {padding, moments, 0});
  const Slices<Spread> slices(launch, columns, x);
  launch.run(slices.grid, MeasureSlices{columns, slices.parts});
  launch.run(thread_for_each(x.size(1)), JoinSpreads{columns, slices.parts});
  return moments;
}

at::Tensor normalize_rows(const MaskedRows& rows, const at::Tensor& x, const at::Tensor& factor,
                          const at::Tensor& term, bool is_pull) {
  at::Tensor out = at::empty(x.sizes(), x.options());
  Launch launch(x.device());
  launch.run(thread_for_each_run(x.size(0), x.size(1)),
             NormalizeRows{columns_of(launch, x, rows), launch.floats(factor), launch.floats(term),
                           launch.floats(out), is_pull});
  return out;
}

Tensors pull_forward(const MomentPull& op, const Tensors& in) {
  return {at::zeros({2, in[0].size(1)}, op.moments.options())};
}

Tensors pull_backward(const MomentPull& op, const BackwardArguments& arguments) {
  const at::Tensor& slopes = arguments.gradients[0];
  return {normalize_rows(op, arguments.inputs[0], slopes[1], slopes[0], /*is_pull=*/true)};
}

Tensors norm_forward(const MaskedNorm& op, const Tensors& in) {
  return {normalize_rows(op, in[MaskedNorm::kX], in[MaskedNorm::kWeight], in[MaskedNorm::kBias],
                         /*is_pull=*/false)};
}

Tensors norm_backward(const MaskedNorm& op, const BackwardArguments& arguments) {
  const at::Tensor& x = arguments.inputs[MaskedNorm::kX];
  const at::Tensor dx = at::empty(x.sizes(), x.options()),
                   of_weight = empty_float32({x.size(1)}, x),
                   of_bias = empty_float32({x.size(1)}, x),
                   of_pull = empty_float32({2, x.size(1)}, x);
  Launch launch(x.device());
  const NormColumns columns = columns_of(launch, x, op);
  const Floats weight = launch.floats(arguments.inputs[MaskedNorm::kWeight]);
  const Slices<NormSums> slices(launch, columns, x);
  launch.run(slices.grid, NormalizeRowsBack{columns, weight, launch.floats(arguments.gradients[0]),
                                            launch.floats(dx), slices.parts});
  launch.run(thread_for_each(x.size(1)),
             JoinNormSums{columns, weight, slices.parts, launch.data<float>(of_weight),
                          launch.data<float>(of_bias), launch.data<float>(of_pull)});
  return {dx, of_weight, of_bias, arguments.wanted[MaskedNorm::kPull] ? of_pull : at::Tensor()};
}

const GpuBackend<MaskedMomentsKernel> kMaskedMoments({measure_rows});
const GpuBackend<FusedKernel<MomentPull>> kMomentPull({pull_forward, pull_backward});
const GpuBackend<FusedKernel<MaskedNorm>> kMaskedNorm({norm_forward, norm_backward});

}  // namespace
}  // namespace tutti::ops::cuda
