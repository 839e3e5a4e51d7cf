#include "tutti/asr/internal/frozen/block.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/nn/options/batchnorm.h>

#include <algorithm>
#include <vector>

#include "tutti/internal/ops/attention.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/packed/vectors/filters.h"

namespace tutti::asr::internal {

FrozenBlock::FrozenBlock(const ConformerOptions& options, StoredWeights& weights,
                         const std::string& prefix, const at::Tensor& positions,
                         ops::Packing packing) {
  const int64_t width = options.width;
  const auto vector = [&](const std::string& name) { return weights.take(prefix + name, {width}); };
  const auto norm = [&](const std::string& name) {
    return Norm{vector(name + ".weight"), vector(name + ".bias")};
  };
  const auto linear = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    return ops::PackedLinear(weights.take(prefix + name + ".weight", {outputs, inputs}),
                             weights.take(prefix + name + ".bias", {outputs}), packing);
  };
  const int64_t hidden = options.feed_forward_width > 0 ? options.feed_forward_width : 4 * width;
  const auto feed_forward = [&](const std::string& name) {
    // These norms' biases are many times larger than what varies, and would use up an input's 8
    // bits. So they join the layer's own bias, before anything is rounded.
    const at::Tensor weight = weights.take(prefix + name + ".expand.weight", {hidden, width});
    const at::Tensor bias = weights.take(prefix + name + ".expand.bias", {hidden});
    return Part{{vector(name + ".norm.weight"), {}},
                {weight, bias.addmv(weight, vector(name + ".norm.bias")), packing},
                linear(name + ".contract", hidden, width)};
  };
  first_half_ = feed_forward("feed_forward1");
  attention_ = {norm("attention_norm"), linear("attention.query_key_value", width, 3 * width),
                linear("attention.output", width, width)};
  convolution_ = {norm("convolution.norm"), linear("convolution.expand", width, 2 * width),
                  linear("convolution.output", width, width)};
  second_half_ = feed_forward("feed_forward2");
  norm_ = norm("norm");

  distances_ = ops::PackedLinear(weights.take(prefix + "attention.position.weight", {width, width}),
                                 {}, ops::Packing::kFloat32)(positions);
  const std::vector<int64_t> by_head = {options.heads, width / options.heads};
  content_bias_ = weights.take(prefix + "attention.content_bias", by_head);
  position_bias_ = weights.take(prefix + "attention.position_bias", by_head);

  const std::string batch_norm = "convolution.batch_norm";
  const Norm affine = norm(batch_norm);
  const double eps = torch::nn::BatchNormOptions(width).eps();
  const at::Tensor scale = affine.weight / (vector(batch_norm + ".running_var") + eps).sqrt();
  shift_ = affine.bias - scale * vector(batch_norm + ".running_mean");
  weights.skip(prefix + batch_norm + ".num_batches_tracked");
  taps_ = weights.take(prefix + "convolution.depthwise.weight", {width, 1, options.kernel_size});
  taps_ = (taps_.squeeze(1).t() * scale).contiguous();
}

at::Tensor FrozenBlock::Norm::operator()(const at::Tensor& x) const {
  return at::layer_norm(x, weight.sizes(), weight, bias);
}

at::Tensor FrozenBlock::attend(const at::Tensor& query_key_value, at::IntArrayRef frames) const {
  const int64_t longest = (distances_.size(0) + 1) / 2;
  std::vector<at::Tensor> mixed;
  for (const at::Tensor& clip : query_key_value.split_with_sizes(frames)) {
    const int64_t count = clip.size(0);
    TORCH_CHECK(count <= longest, "a clip of ", count, " frames does not fit the model's window");
    mixed.push_back(ops::relative_attention(
        clip.unsqueeze(0), distances_.narrow(0, longest - count, 2 * count - 1), content_bias_,
        position_bias_, at::zeros({1, count}, at::kBool))[0]);
  }
  return mixed.size() == 1 ? mixed[0] : at::cat(mixed);
}

at::Tensor FrozenBlock::convolve(const at::Tensor& gated, at::IntArrayRef frames) const {
  const int64_t width = taps_.size(1);
  at::Tensor out = at::empty({gated.size(0), width}, at::kFloat);
  const ops::cpu::Filter filter{width, taps_.data_ptr<float>(), shift_.data_ptr<float>()};
  const float* from = gated.data_ptr<float>();
  float* to = out.data_ptr<float>();
  ops::cpu::for_ranges(gated.size(0), 2 * width, [&](int64_t begin, int64_t end) {
    int64_t first = 0;
    for (const int64_t count : frames) {
      if (first < end && begin < first + count) {
        ops::cpu::convolve_gated(filter, taps_.size(0), from + first * 2 * width, count,
                                 std::max<int64_t>(begin - first, 0), std::min(end - first, count),
                                 to + first * width);
      }
      first += count;
    }
  });
  return out;
}

at::Tensor FrozenBlock::forward(const at::Tensor& x, at::IntArrayRef frames) const {
  const auto feed_forward = [&](const Part& part) {
    part.contract.add_to(x, part.expand(part.norm(x), ops::cpu::Activation::kSilu), 0.5);
  };
  feed_forward(first_half_);
  attention_.contract.add_to(x, attend(attention_.expand(attention_.norm(x)), frames));
  convolution_.contract.add_to(x, convolve(convolution_.expand(convolution_.norm(x)), frames));
  feed_forward(second_half_);
  return norm_(x);
}

}  // namespace tutti::asr::internal
