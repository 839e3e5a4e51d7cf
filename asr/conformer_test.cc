#include "tutti/asr/conformer.h"

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/devices.h"

namespace tutti::asr {
namespace {

using torch::Tensor;

constexpr ConformerOptions kSmall{.bands = 9,
                                  .width = 12,
                                  .layers = 2,
                                  .heads = 3,
                                  .kernel_size = 5,
                                  .dropout = 0,
                                  .subsampling_channels = 3};

// In float64, and with no bias or statistic left at a value that could hide a mistake.
ConformerEncoder random_encoder(const ConformerOptions& options) {
  torch::manual_seed(1);
  ConformerEncoder encoder(options);
  for (const auto& item : encoder->named_buffers()) {
    if (!item.value().is_floating_point()) continue;
    item.value().set_data(torch::rand_like(item.value(), torch::kDouble) + 0.5);
  }
  for (const Tensor& weight : encoder->parameters()) {
    weight.set_data(0.4 * torch::randn_like(weight, torch::kDouble));
  }
  return encoder;
}

double distance(const Tensor& a, const Tensor& b) {
  return (a.cpu() - b.cpu()).abs().max().item<double>();
}

// The paper's equations for one unpadded clip in eval mode, score by score and frame by frame.
class PaperEncoder {
 public:
  PaperEncoder(const ConformerEncoder& encoder, const ConformerOptions& options)
      : options_(options), weights_(encoder->named_parameters()) {
    weights_.update(encoder->named_buffers());
  }

  Tensor encode(const Tensor& features) const {
    const int64_t padding = options_.subsampling == Subsampling::kPadded ? 1 : 0;
    Tensor x = features.unsqueeze(0);
    for (const std::string name : {"subsampling.strided0", "subsampling.strided1"}) {
      x = torch::conv2d(x, weights_[name + ".weight"], weights_[name + ".bias"], 2, padding).relu();
    }
    x = linear("subsampling.projection", x.transpose(0, 1).flatten(1));
    for (int64_t layer = 0; layer < options_.layers; ++layer) {
      const std::string block = "blocks." + std::to_string(layer);
      x = x + feed_forward(block + ".feed_forward1", x) / 2;
      x = x + attention(block + ".attention", norm(block + ".attention_norm", x));
      x = x + convolution(block + ".convolution", x);
      x = norm(block + ".norm", x + feed_forward(block + ".feed_forward2", x) / 2);
    }
    return x;
  }

 private:
  static Tensor swish(const Tensor& x) { return x * x.sigmoid(); }

  Tensor linear(const std::string& name, const Tensor& x) const {
    return x.matmul(weights_[name + ".weight"].t()) + weights_[name + ".bias"];
  }

  Tensor standardize(const std::string& name, const Tensor& x, const Tensor& mean,
                     const Tensor& variance) const {
    return (x - mean) / (variance + 1e-5).sqrt() * weights_[name + ".weight"] +
           weights_[name + ".bias"];
  }

  Tensor norm(const std::string& name, const Tensor& x) const {
    const Tensor mean = x.mean(1, true);
    return standardize(name, x, mean, (x - mean).square().mean(1, true));
  }

  Tensor feed_forward(const std::string& name, const Tensor& x) const {
    return linear(name + ".contract", swish(linear(name + ".expand", norm(name + ".norm", x))));
  }

  Tensor sinusoid(int64_t offset) const {
    Tensor code = torch::empty({options_.width}, torch::kDouble);
    for (int64_t i = 0; i < options_.width; i += 2) {
      const double angle = offset / std::pow(10000.0, static_cast<double>(i) / options_.width);
      code[i] = std::sin(angle);
      code[i + 1] = std::cos(angle);
    }
    return code;
  }

  Tensor attention(const std::string& name, const Tensor& x) const {
    const int64_t frames = x.size(0);
    const int64_t heads = options_.heads;
    const Tensor qkv = linear(name + ".query_key_value", x).view({frames, 3, heads, -1});
    Tensor mixed = torch::empty_like(x);
    for (int64_t i = 0; i < frames; ++i) {
      Tensor scores = torch::empty({frames, heads}, x.options());
      for (int64_t j = 0; j < frames; ++j) {
        const Tensor p = weights_[name + ".position.weight"].mv(sinusoid(i - j)).view({heads, -1});
        scores[j] = ((qkv[i][0] + weights_[name + ".content_bias"]) * qkv[j][1]).sum(1) +
                    ((qkv[i][0] + weights_[name + ".position_bias"]) * p).sum(1);
      }
      const Tensor shares = (scores / std::sqrt(qkv.size(3))).softmax(0);
      mixed[i] = (shares.unsqueeze(2) * qkv.select(1, 2)).sum(0).flatten();
    }
    return linear(name + ".output", mixed);
  }

  Tensor convolution(const std::string& name, const Tensor& x) const {
    const auto halves = linear(name + ".expand", norm(name + ".norm", x)).chunk(2, 1);
    const Tensor gated = halves[0] * halves[1].sigmoid();
    const Tensor taps = weights_[name + ".depthwise.weight"].squeeze(1).t();
    Tensor y = torch::zeros_like(x);
    for (int64_t t = 0; t < x.size(0); ++t) {
      for (int64_t k = 0; k < options_.kernel_size; ++k) {
        const int64_t source = t + k - (options_.kernel_size - 1) / 2;
        if (source >= 0 && source < x.size(0)) y[t] += taps[k] * gated[source];
      }
    }
    const std::string layer = name + ".batch_norm";
    y = standardize(layer, y, weights_[layer + ".running_mean"], weights_[layer + ".running_var"]);
    return linear(name + ".output", swish(y));
  }

  ConformerOptions options_;
  torch::OrderedDict<std::string, Tensor> weights_;
};

// Rows of 29, 18, 7 and 0 frames, with `junk` in the padding.
std::pair<Tensor, Tensor> ragged_batch(int64_t frames, double junk) {
  torch::manual_seed(2);
  const Tensor lengths = torch::tensor({29, 18, 7, 0}, torch::kInt);
  const Tensor features = torch::constant_pad_nd(
      torch::randn({4, 29, kSmall.bands}, torch::kDouble), {0, 0, 0, frames - 29});
  const Tensor padding = torch::arange(frames) >= lengths.unsqueeze(1);
  return {features.masked_fill(padding.unsqueeze(2), junk), lengths};
}

TEST(Conformer, EachPaddedRowFollowsThePaperAsIfAlone) {
  const torch::NoGradGuard no_grad;
  for (const auto& [subsampling, kernel, masked] :
       {std::tuple(Subsampling::kPadded, 5, true), std::tuple(Subsampling::kUnpadded, 4, true),
        std::tuple(Subsampling::kPadded, 32, false)}) {
    ConformerOptions options = kSmall;
    options.subsampling = subsampling;
    options.kernel_size = kernel;
    options.masked_batch_norm = masked;
    ConformerEncoder encoder = random_encoder(options);
    encoder->eval();
    const auto [features, lengths] = ragged_batch(33, NAN);
    const auto [encoded, frames] = encoder(features, lengths);
    for (int64_t row = 0; row < 3; ++row) {
      const Tensor clip = features[row].slice(0, 0, lengths[row].item<int64_t>());
      const Tensor expected = PaperEncoder(encoder, options).encode(clip);
      ASSERT_EQ(frames[row].item<int64_t>(), expected.size(0));
      EXPECT_LT(distance(encoded[row].slice(0, 0, expected.size(0)), expected), 1e-10);
      EXPECT_EQ(encoded[row].slice(0, expected.size(0)).count_nonzero().item<int64_t>(), 0);
      const Tensor alone = std::get<0>(encoder(clip.unsqueeze(0), lengths.narrow(0, row, 1)));
      EXPECT_LT(distance(alone[0], expected), 1e-10);
    }
    EXPECT_EQ(encoded[3].count_nonzero().item<int64_t>(), 0);
  }
}

TEST(Conformer, PaddingChangesNoGradientOrStatisticInTraining) {
  const auto trained = [](int64_t frames, double junk) {
    ConformerEncoder encoder = random_encoder(kSmall);
    const auto [features, lengths] = ragged_batch(frames, junk);
    std::get<0>(encoder(features, lengths)).sin().sum().backward();
    std::vector<Tensor> state;
    for (const Tensor& weight : encoder->parameters()) state.push_back(weight.grad().flatten());
    for (const Tensor& buffer : encoder->buffers()) state.push_back(buffer.flatten());
    return torch::cat(state);
  };
  EXPECT_LT(distance(trained(29, 0), trained(50, NAN)), 1e-9);
}

TEST(Conformer, ReportsItsOutputLengths) {
  ConformerOptions unpadded = kSmall;
  unpadded.subsampling = Subsampling::kUnpadded;
  EXPECT_EQ(encoded_length(unpadded, 12345), 3085);
  for (const ConformerOptions& options : {kSmall, unpadded}) {
    ConformerEncoder encoder(options);
    encoder->eval();
    for (int64_t t = 0; t < 20; ++t) {
      const int64_t expected = options.subsampling == Subsampling::kPadded ? (t + 3) / 4
                               : t < 7                                     ? 0
                                                                           : ((t - 1) / 2 - 1) / 2;
      const auto [encoded, frames] = encoder(torch::ones({1, t, 9}), torch::tensor({t}));
      EXPECT_EQ(encoded_length(options, t), expected);
      EXPECT_EQ(frames.item<int64_t>(), expected);
      EXPECT_EQ(encoded.size(1), std::max<int64_t>(expected, 1));
    }
  }
}

TEST(Conformer, RefusesBadOptionsAndShapes) {
  EXPECT_THROW(ConformerEncoder(ConformerOptions{.width = 10, .heads = 4}), c10::ValueError);
  EXPECT_THROW(ConformerEncoder(ConformerOptions{.layers = 0}), c10::ValueError);
  ConformerEncoder encoder(kSmall);
  EXPECT_THROW(encoder(torch::ones({1, 9, 8}), torch::tensor({9})), c10::ValueError);
  EXPECT_THROW(encoder(torch::ones({1, 8, 9}), torch::tensor({9})), c10::ValueError);
  EXPECT_THROW(encoder(torch::ones({1, 8, 9}), torch::tensor({8, 8})), c10::ValueError);
  EXPECT_THROW(encoder(torch::ones({1, 8, 9}), torch::tensor({8.0})), c10::ValueError);
}

class ConformerOn : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(ConformerOn);

TEST_P(ConformerOn, ReplicasMatchTheUnwrappedEncoderOnTheCpu) {
  const auto loss = [](ConformerEncoder& net, const Tensor& features, const Tensor& lengths) {
    const auto [encoded, frames] = net(features, lengths);
    return dp::Loss{.sum = encoded.sin().sum(), .count = frames.sum()};
  };
  const auto [features, lengths] = ragged_batch(33, NAN);
  for (const bool masked : {true, false}) {
    ConformerOptions options = kSmall;
    options.masked_batch_norm = masked;
    ConformerEncoder plain = random_encoder(options);
    const auto [encoded, frames] = plain(features, lengths);
    const Tensor expected = encoded.sin().sum() / frames.sum();
    expected.backward();

    dp::DataParallel parallel([&] { return random_encoder(options); }, place(3));
    EXPECT_LT(distance(parallel.backward(loss, features, dp::host(lengths)), expected), 1e-9);
    for (const auto& item : parallel.module()->named_parameters()) {
      EXPECT_LT(distance(item.value().grad(), plain->named_parameters()[item.key()].grad()), 1e-9)
          << item.key();
    }
    for (const auto& item : parallel.module()->named_buffers()) {
      EXPECT_LT(distance(item.value(), plain->named_buffers()[item.key()]), 1e-9) << item.key();
    }
  }
}

TEST(ConformerEncoder, AClipOfSeveralBlocksOfQueriesMatchesThePaperToo) {
  ConformerOptions options = kSmall;
  options.layers = 1;
  ConformerEncoder encoder = random_encoder(options);
  encoder->eval();
  const torch::NoGradGuard no_grad;
  // The last block has two queries.
  const Tensor features = torch::randn({1, 4 * 258, 9}, torch::kDouble);
  const Tensor encoded = std::get<0>(encoder(features, torch::tensor({4 * 258})));
  EXPECT_LT(distance(encoded[0], PaperEncoder(encoder, options).encode(features[0])), 1e-9);
}

}  // namespace
}  // namespace tutti::asr
