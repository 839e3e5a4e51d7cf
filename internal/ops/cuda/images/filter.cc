#include <ATen/Functions.h>
#include <ATen/autocast_mode.h>
#include <c10/util/TypeCast.h>

#include <cstdint>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/ops/cuda/images/filter_kernels.h"
#include "tutti/internal/ops/cuda/images/moment_kernels.h"
#include "tutti/internal/ops/cuda/launch.h"
#include "tutti/internal/ops/images.h"

namespace tutti::ops::cuda {
namespace {

using enum ImageFilter::Input;

// How many pixels a thread adds up. More would leave too few threads, and fewer too many sums.
constexpr int64_t kPixelsForScale = 8;
constexpr int64_t kPixelsForWeights = 64;

SlidingWindow sliding_window(const Geometry& window, const at::Tensor& x) {
  const auto narrow = [](int64_t size) {
    return c10::checked_convert<int>(size, "an image's size");
  };
  return {.images = x.size(0),
          .height = narrow(x.size(1)),
          .width = narrow(x.size(2)),
          .channels = narrow(x.size(3)),
          .out_height = narrow(window.outputs(x.size(1))),
          .out_width = narrow(window.outputs(x.size(2))),
          .size = narrow(window.size),
          .stride = narrow(window.stride),
          .dilation = narrow(window.dilation),
          .offset = narrow(window.offset)};
}

// One element for each place of the window.
at::Tensor empty_output(const Geometry& window, const at::Tensor& x, at::ScalarType type) {
  return at::empty({x.size(0), window.outputs(x.size(1)), window.outputs(x.size(2)), x.size(3)},
                   x.options().dtype(type));
}

at::Tensor empty_sums(at::IntArrayRef shape, const at::Tensor& x) {
  return at::empty(shape, x.options().dtype(at::kFloat));
}

at::Tensor measure_channels(const at::Tensor& y) {
  const int64_t channels = y.size(3), pixels = y.numel() / channels;
  const int64_t parts = divide_up(pixels, PartMoments::kPixelsInPart);
  const at::Tensor by_part = empty_sums({2, channels, parts}, y);
  at::Tensor moments = empty_sums({2, channels}, y);
  Launch measure(y.device()), join(y.device());
  measure.run(
      thread_for_each(parts * channels),
      MeasureParts{measure.floats(y), {measure.data<float>(by_part), pixels, channels, parts}});
  join.run(warp_for_each(channels), JoinParts{{join.data<float>(by_part), pixels, channels, parts},
                                              join.data<float>(moments)});
  return moments;
}

// The gradient of the values, with the share that comes through their moments.
at::Tensor whole_gradient(const BackwardArguments& arguments) {
  const at::Tensor& y = arguments.outputs[0];
  at::Tensor out = at::empty(y.sizes(), y.options());
  Launch launch(y.device());
  launch.run(thread_for_each(y.numel()),
             MeasureBack{.values = launch.floats(y),
                         .dy = launch.floats(arguments.gradients[0]),
                         .moments = launch.floats(arguments.outputs[1]),
                         .slopes = launch.floats(arguments.gradients[1]),
                         .out = launch.floats(out),
                         .pixels = y.numel() / y.size(3),
                         .channels = y.size(3)});
  return out;
}

bool is_pool(Filter filter) { return filter == Filter::kMaximum || filter == Filter::kAverage; }

PoolInputs pool_inputs(const ImageFilter& op, const at::Tensor& x, Launch& launch) {
  return {sliding_window(op.window, x), launch.floats(x), op.filter == Filter::kMaximum};
}

at::Tensor pool_forward(const ImageFilter& op, const at::Tensor& x) {
  at::Tensor y = empty_output(op.window, x, x.scalar_type());
  Launch launch(x.device());
  launch.run(thread_for_each(y.numel()), PoolImages{pool_inputs(op, x, launch), launch.floats(y)});
  return y;
}

Tensors pool_backward(const ImageFilter& op, const BackwardArguments& arguments,
                      const at::Tensor& dy) {
  const at::Tensor& x = arguments.inputs[kX];
  Tensors result(arguments.inputs.size());
  result[kX] = at::empty(x.sizes(), x.options());
  Launch launch(x.device());
  launch.run(thread_for_each(x.numel()), PoolImagesBack{.in = pool_inputs(op, x, launch),
                                                        .y = launch.floats(arguments.outputs[0]),
                                                        .dy = launch.floats(dy),
                                                        .dx = launch.floats(result[kX])});
  return result;
}

DepthwiseInputs depthwise_inputs(const ImageFilter& op, const Tensors& in, Launch& launch) {
  return {.window = sliding_window(op.window, in[kX]),
          .x = launch.floats(in[kX]),
          .scale = launch.floats(in[kScale]),
          .shift = launch.floats(in[kShift]),
          .weights = launch.floats(in[kDepthwise])};
}

// All before the pointwise product.
at::Tensor convolve_images(const ImageFilter& op, const Tensors& in, at::ScalarType type) {
  if (op.filter == Filter::kLinear) return in[kX].to(type);
  at::Tensor out = empty_output(op.window, in[kX], type);
  Launch launch(out.device());
  launch.run(thread_for_each(out.numel()),
             ConvolveImages{depthwise_inputs(op, in, launch), launch.floats(out)});
  return out;
}

at::Tensor separable_forward(const ImageFilter& op, const Tensors& in) {
  const c10::DeviceType device = in[kX].device().type();
  const at::Tensor& pointwise = in[kPointwise];
  const at::ScalarType type =
      at::autocast::is_autocast_enabled(device)
          ? at::autocast::get_autocast_dtype(device)
          : (pointwise.defined() ? pointwise : in[kDepthwise]).scalar_type();
  const base_internal::NoAutocast no_autocast;
  const at::Tensor filtered = convolve_images(op, in, type);
  return pointwise.defined() ? at::linear(filtered, pointwise.to(type)) : filtered;
}

// `slope` is the gradient of convolve_images().
at::Tensor depthwise_gradient(const ImageFilter& op, const Tensors& in, const at::Tensor& slope) {
  const int64_t lines_in_part = divide_up(kPixelsForWeights, slope.size(2));
  const int64_t parts = divide_up(slope.size(0) * slope.size(1), lines_in_part);
  const at::Tensor sums = empty_sums({parts, in[kDepthwise].numel()}, slope);
  Launch launch(slope.device());
  launch.run(thread_for_each(sums.numel()),
             ConvolveImagesWeights{.in = depthwise_inputs(op, in, launch),
                                   .dy = launch.floats(slope),
                                   .sums = launch.data<float>(sums),
                                   .lines_in_part = lines_in_part});
  return sums.sum(0).view_as(in[kDepthwise]);
}

// The wanted gradients of x, the scale and the shift.
Tensors input_gradients(const ImageFilter& op, const BackwardArguments& arguments,
                        const at::Tensor& slope) {
  const Tensors& in = arguments.inputs;
  const at::Tensor& x = in[kX];
  Tensors result(in.size());
  const bool scaled = arguments.wanted[kScale] || arguments.wanted[kShift];
  if (!scaled && !arguments.wanted[kX]) return result;
  if (op.filter == Filter::kLinear) {
    result[kX] = slope.to(x.scalar_type());
    return result;
  }
  const int64_t channels = x.size(3), pixels_in_part = scaled ? kPixelsForScale : 1;
  const int64_t parts = divide_up(x.numel() / channels, pixels_in_part);
  const at::Tensor sums = scaled ? empty_sums({parts, 2, channels}, x) : at::Tensor();
  if (arguments.wanted[kX]) result[kX] = at::empty(x.sizes(), x.options());
  Launch launch(x.device());
  launch.run(thread_for_each(parts * channels),
             ConvolveImagesBack{.in = depthwise_inputs(op, in, launch),
                                .dy = launch.floats(slope),
                                .dx = launch.floats(result[kX]),
                                .sums = launch.data<float>(sums),
                                .pixels_in_part = pixels_in_part});
  if (!scaled) return result;
  const at::Tensor total = sums.sum(0);
  result[kScale] = total[0].view_as(in[kScale]);
  result[kShift] = total[1].view_as(in[kShift]);
  return result;
}

Tensors separable_backward(const ImageFilter& op, const BackwardArguments& arguments,
                           const at::Tensor& dy) {
  const base_internal::NoAutocast no_autocast;
  const Tensors& in = arguments.inputs;
  const at::Tensor slope =
      in[kPointwise].defined() ? at::matmul(dy, in[kPointwise].to(dy.scalar_type())) : dy;
  Tensors result = input_gradients(op, arguments, slope);
  if (arguments.wanted[kDepthwise]) result[kDepthwise] = depthwise_gradient(op, in, slope);
  if (arguments.wanted[kPointwise]) {
    // Convolving again takes one launch, and spares keeping a tensor for every layer.
    result[kPointwise] =
        at::mm(dy.flatten(0, 2).t(), convolve_images(op, in, dy.scalar_type()).flatten(0, 2));
  }
  return result;
}

Tensors filter_forward(const ImageFilter& op, const Tensors& in) {
  const at::Tensor y = is_pool(op.filter) ? pool_forward(op, in[kX]) : separable_forward(op, in);
  return op.measure ? Tensors{y, measure_channels(y)} : Tensors{y};
}

Tensors filter_backward(const ImageFilter& op, const BackwardArguments& arguments) {
  const at::Tensor dy = op.measure ? whole_gradient(arguments) : arguments.gradients[0];
  return is_pool(op.filter) ? pool_backward(op, arguments, dy)
                            : separable_backward(op, arguments, dy);
}

const GpuBackend<FusedKernel<ImageFilter>> kImageFilter({filter_forward, filter_backward});

}  // namespace
}  // namespace tutti::ops::cuda
