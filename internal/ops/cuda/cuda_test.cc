#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iostream>
#include <random>

#include "tutti/device/sim.h"
#include "tutti/internal/ops/attention.h"
#include "tutti/internal/ops/cuda/device/dropout.h"
#include "tutti/internal/ops/cuda/launch.h"
#include "tutti/internal/ops/depthwise.h"
#include "tutti/internal/ops/dropout.h"
#include "tutti/internal/ops/masked_norm.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/internal/ops/transducer_moves.h"
#include "tutti/kernels/transducer_loss.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/gated_depthwise.h"
#include "tutti/tests/support/kernel_switch.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::ops::cuda {
namespace {

using testing::close;
using testing::Hardware;
using torch::Tensor;

// A layer whose first input has the type under test. Its other inputs may stay float32.
struct Case {
  std::function<Tensor(const Tensors&)> layer;
  Tensors inputs;
};

// A source of sizes from 1 to a limit.
using Sizes = std::function<int64_t(int)>;

// On the CPU, the inputs are float64.
testing::Layer layer_of(const Case& c, bool autocast) {
  return [&c, autocast](const Tensors& in) {
    const c10::DeviceType device = in[0].device().type();
    at::autocast::set_autocast_dtype(device, c.inputs[0].scalar_type());
    at::autocast::set_autocast_enabled(device, autocast);
    const Tensor result = c.layer(in);
    at::autocast::set_autocast_enabled(device, false);
    return Tensors{result};
  };
}

// The narrow types get four of their own steps. float16 also underflows early.
testing::Tolerance tolerance_of(at::ScalarType type) {
  if (type == torch::kHalf) return {0x1p-8, 0x1p-18};
  return {type == torch::kFloat ? 1e-5 : 0x1p-5, testing::kUnderflow};
}

// With wider scales, float16 overflows, and the scores in a narrow softmax have no digit left.
int octaves_of(at::ScalarType type) { return type == torch::kFloat ? 6 : 1; }

class Kernels : public testing::OnDevices {
 protected:
  // The expected values are ATen's, in float64 on the CPU.
  static void expect_matches_aten(const std::function<Case(const Sizes&)>& draw,
                                  bool second_derivative = true) {
    for (unsigned seed = 0; seed < 24; ++seed) {
      std::mt19937 random(seed);
      torch::manual_seed(seed);
      Case c = draw([&](int most) { return static_cast<int64_t>(1 + random() % most); });
      const auto type = std::array{torch::kFloat, torch::kHalf, torch::kBFloat16}[seed % 3];
      const bool mixed = type != torch::kFloat && seed % 2 == 0;
      testing::roughen(c.inputs, octaves_of(type));
      for (Tensor& input : c.inputs) {
        if (input.dim() > 1 && random() % 2 == 0) input = input.mT().contiguous().mT();
        if (!mixed || &input == c.inputs.data()) input = input.to(type);
      }
      SCOPED_TRACE(c10::str("seed ", seed, ", ", type, c.inputs[0].sizes()));
      expect_same(c, /*twice=*/false, mixed, seed);
      if (second_derivative && seed < 6) expect_same(c, /*twice=*/true, mixed, seed);
    }
  }

  static void expect_same(const Case& c, bool twice, bool autocast, uint64_t seed = 0) {
    using enum testing::Derivatives;
    const at::ScalarType type = c.inputs[0].scalar_type();
    const testing::Directions directions{seed, octaves_of(type), twice ? kSecond : kFirst};
    const auto run = [&] {
      return differentiate(layer_of(c, autocast), testing::leaves(c.inputs, first_device()),
                           directions);
    };
    const Tensors actual = run();
    EXPECT_TRUE(testing::Exact(layer_of(c, false), c.inputs, directions)
                    .matches(actual, tolerance_of(type)))
        << (twice ? "twice" : "");
    const Tensors again = twice ? Tensors() : run();
    for (size_t i = 0; i < again.size(); ++i)
      EXPECT_TRUE(actual[i].equal(again[i])) << "tensor " << i << " changed between two runs";
  }

  const testing::KernelSwitch kernels_{"1"};
};
TUTTI_ON_DEVICES(Kernels, Hardware::kSim, Hardware::kCuda);

// Rows have no padding, some anywhere, or nothing else.
Tensor draw_padding(int64_t rows, int64_t frames) {
  return torch::rand({rows, frames}) < torch::randint(3, {rows, 1}) / 2;
}

// Without this, a back end that was not linked would compare the reference with itself.
template <class... Kinds>
int count_chosen(const Tensor& x) {
  return ((Backend<Kinds>::choose({x}) != nullptr) + ...);
}

TEST_P(Kernels, ServeTheThreeTypesAndOnAGpuOnlyWhenAsked) {
  const auto chosen = [](at::ScalarType type) {
    return count_chosen<FusedKernel<Attention>, FusedKernel<Dropout>, FusedKernel<GatedDepthwise>,
                        FusedKernel<MaskedNorm>, FusedKernel<MomentPull>, MaskedMomentsKernel,
                        LatticeKernel, MovesKernel>(torch::ones({2}, first_device()).to(type));
  };
  for (const auto type : {torch::kFloat, torch::kHalf, torch::kBFloat16})
    EXPECT_EQ(chosen(type), 8);
  EXPECT_EQ(chosen(torch::kDouble), 0);
  EXPECT_TRUE(Backend<LatticeKernel>::exists_for(c10::kCUDA));

  {
    const testing::KernelSwitch unset(nullptr);
    EXPECT_EQ(chosen(torch::kFloat), GetParam() == Hardware::kSim ? 8 : 0);
    EXPECT_FALSE(Backend<LatticeKernel>::exists_for(c10::kCUDA));
    const testing::KernelSwitch wrong("yes");
    EXPECT_THAT(testing::error_of([] { kernels_serve(c10::kCUDA); }),
                testing::says("TUTTI_CUDA_KERNELS", "0 or 1", "yes"));
  }
  EXPECT_TRUE(kernels_serve(c10::kCUDA)) << "the earlier value is back";
}

// Every finite value, the ties between neighbours, what lies next to those, and the extremes.
TEST_P(Kernels, ReadAndRoundTheNarrowTypesAsAten) {
  for (const auto type : {torch::kHalf, torch::kBFloat16}) {
    const Tensor all = torch::arange(-32768, 32768, torch::kShort).view(type);
    const Tensor wide = all.to(torch::kFloat), ties = wide / 2 + wide.roll(1) / 2;
    const Tensor values =
        torch::cat({wide, ties, ties.nextafter(wide), ties.nextafter(wide.roll(1)),
                    torch::tensor({65519.99F, 65520.0F, -1e9F, 1e-9F})});
    const auto same = [](const Tensor& a, const Tensor& b) {
      return a.cpu().to(torch::kFloat).allclose(b.to(torch::kFloat), 0, 0, /*equal_nan=*/true);
    };
    const auto copy = [](const Tensor& from, at::ScalarType to) {
      const Tensor x = from.to(first_device()), out = torch::empty_like(x, to);
      Launch launch(x.device());
      launch.run(thread_for_each(x.numel()), DropRows{launch.floats(x),
                                                      {},
                                                      {},
                                                      launch.floats(out),
                                                      0,
                                                      1,
                                                      x.numel(),
                                                      INT32_MIN,
                                                      1,
                                                      false,
                                                      {}});
      return out;
    };
    EXPECT_TRUE(same(copy(all, torch::kFloat), wide)) << type;
    EXPECT_TRUE(same(copy(values, type), values.to(type))) << type;
  }
}

TEST_P(Kernels, DropoutAndItsNeighboursMatchAten) {
  expect_matches_aten([](const Sizes& upto) {
    const double p = (upto(3) - 1) * 0.25;
    const Tensor x = 3 * torch::randn({upto(upto(3) == 1 ? 600 : 4), upto(5), upto(37)});
    return Case{
        [=](const Tensors& in) { return add_dropout(in[1], silu_dropout(in[0], p), 0.5, p); },
        {x, torch::randn_like(x)}};
  });
}

TEST_P(Kernels, DropoutsMaskIsTheCpusInEveryType) {
  const auto mask = [](c10::Device device, at::ScalarType type) {
    torch::manual_seed(1);
    return counter_dropout(torch::ones({515, 77}, device).to(type), 0.3).cpu().eq(0);
  };
  for (const auto type : {torch::kFloat, torch::kHalf, torch::kBFloat16}) {
    EXPECT_TRUE(mask(first_device(), type).equal(mask(torch::kCPU, torch::kFloat)));
  }
}

TEST_P(Kernels, GatedDepthwiseConvolutionMatchesAten) {
  expect_matches_aten([](const Sizes& upto) {
    const int64_t rows = upto(3), frames = upto(70), channels = upto(70), taps = upto(70);
    const Tensor padding = draw_padding(rows, frames);
    return Case{
        [=](const Tensors& in) {
          if (in[0].is_cpu()) return testing::gated_depthwise_by_definition(in[0], padding, in[1]);
          return gated_depthwise_conv1d(in[0], padding.to(in[0].device()), in[1]);
        },
        {torch::randn({rows, frames, 2 * channels}), 0.3 * torch::randn({channels, 1, taps})}};
  });
}

Case draw_attention(int64_t rows, int64_t frames, int64_t heads, int64_t size) {
  const Tensor padding = draw_padding(rows, frames);
  const auto small = [](torch::IntArrayRef shape) { return 0.5 * torch::randn(shape); };
  return {[=](const Tensors& in) {
            return relative_attention(in[0], in[1], in[2], in[3], padding.to(in[0].device()));
          },
          {small({rows, frames, 3 * heads * size}), small({2 * frames - 1, heads * size}),
           small({heads, size}), small({heads, size})}};
}

TEST_P(Kernels, AttentionMatchesAten) {
  expect_matches_aten([](const Sizes& upto) {
    const int64_t rows = upto(3), frames = upto(upto(2) == 1 ? 5 : 70), heads = upto(3);
    return draw_attention(rows, frames, heads, upto(20));
  });
  for (const int64_t frames : {1, 257, 300}) {
    expect_same(draw_attention(3, frames, 2, 3), /*twice=*/false, /*autocast=*/false);
  }
}

// The CPU runs ATen's own layer on the valid rows alone.
Tensor normalize_valid(const Tensors& in, const Tensor& host_padding) {
  if (in[0].is_cpu()) {
    const Tensor valid = host_padding.logical_not().nonzero().squeeze(1);
    return torch::zeros_like(in[0]).index_copy(
        0, valid,
        torch::batch_norm(in[0].index_select(0, valid), in[1], in[2], {}, {}, /*training=*/true,
                          /*momentum=*/0, /*eps=*/1e-2, /*cudnn_enabled=*/false));
  }
  const Tensor padding = host_padding.to(in[0].device());
  const MaskedRows rows{padding, masked_moments(in[0], padding), 1e-2};
  return masked_norm(in[0], in[1], in[2], moment_pull(in[0], rows), rows);
}

TEST_P(Kernels, MaskedBatchNormMatchesAtensLayerOnTheValidRows) {
  expect_matches_aten([](const Sizes& upto) {
    const bool many = upto(6) == 1;
    const int64_t rows = 8 + upto(many ? 12000 : 300), channels = upto(many ? 3 : 70);
    const Tensor padding = torch::rand({rows}) < (upto(3) - 1) * 0.3;
    padding.slice(0, 0, 8).fill_(false);
    const Tensor x = (torch::randn({rows, channels}) + 2).masked_fill(padding.unsqueeze(1), NAN);
    return Case{[=](const Tensors& in) { return normalize_valid(in, padding); },
                {x, torch::randn({channels}), torch::randn({channels})}};
  });
}

TEST_P(Kernels, MomentsKeepTheirDigitsFarFromZeroAndAreZeroForNoRow) {
  const Tensor x = torch::randn({9000, 3}) + 1000, padding = torch::rand({9000}) < 0.3;
  const auto measure = [&](const Tensor& ignored) {
    return masked_moments(x.to(first_device()), ignored.to(first_device())).cpu();
  };
  const Tensor exact = masked_moments(x.to(torch::kDouble), padding).to(torch::kFloat);
  EXPECT_TRUE(close(measure(padding)[0], exact[0], 1e-6));
  EXPECT_TRUE(close(measure(padding)[1], exact[1], 1e-4));
  EXPECT_TRUE(measure(padding)[2].equal(exact[2]));
  EXPECT_TRUE(measure(torch::ones_like(padding)).equal(torch::zeros({3, 3})));
}

// In ATen's operators on the CPU, where the loss itself has a kernel for the lattice.
Case draw_transducer(int64_t rows, int64_t frames, int64_t longest, int64_t classes) {
  const Tensor targets = torch::randint(classes, {rows, longest}),
               frames_of = torch::randint(frames + 1, {rows}),
               lengths = torch::randint(longest + 1, {rows});
  frames_of[0] = frames;
  lengths[0] = longest;
  const auto blank = torch::randint(classes, {}).item<int64_t>();
  const auto layer = [=](const Tensors& in) {
    if (!in[0].is_cpu()) {
      return kernels::transducer_loss(in[0], targets.to(in[0].device()), frames_of, lengths, blank);
    }
    const Tensor labels = labels_of(targets, lengths, longest, blank).unsqueeze(1);
    const Tensor moves =
        torch::stack({torch::full_like(labels, blank), labels}, 3).expand({-1, frames, -1, -1});
    return lattice_loss_in_aten(in[0].log_softmax(3).gather(3, moves), frames_of, lengths);
  };
  return {layer, {2 * torch::randn({rows, frames, longest + 1, classes})}};
}

TEST_P(Kernels, TransducerLossMatchesAten) {
  expect_matches_aten(
      [](const Sizes& upto) {
        const int64_t rows = upto(3), frames = upto(12), longest = upto(40) - 1;
        return draw_transducer(rows, frames, longest, 1 + upto(70));
      },
      /*second_derivative=*/false);
  // More labels than a block has threads, and a long path.
  expect_same(draw_transducer(2, 3, 300, 3), /*twice=*/false, /*autocast=*/false);
  expect_same(draw_transducer(1, 600, 9, 3), /*twice=*/false, /*autocast=*/false);
}

TEST_P(Kernels, RefuseTensorsOnTwoDevices) {
  const Tensor x = torch::ones({1, 2, 2}, first_device());
  EXPECT_THAT(testing::error_of([&] {
                gated_depthwise_conv1d(x, torch::zeros({1, 2}, torch::kBool),
                                       torch::ones({1, 1, 3}, first_device()));
              }),
              testing::says("same device", "cpu"));
}

class Launches : public Kernels {};
TUTTI_ON_DEVICES(Launches, Hardware::kSim);

TEST_P(Launches, TheTransducerLossTakesAtMostTwentyAndNoWait) {
  const c10::Device device = first_device();
  const Tensor logits = torch::randn({2, 200, 41, 16}).to(device).requires_grad_(),
               targets = torch::randint(1, 16, {2, 40}).to(device),
               frames = torch::tensor({200, 150}).to(device),
               lengths = torch::tensor({40, 31}).to(device);
  device::sim::reset();
  kernels::transducer_loss(logits, targets, frames, lengths).sum().backward();
  const device::sim::Counters counters = device::sim::counters();
  std::cout << "The transducer loss: " << counters.launches << " launches\n";
  EXPECT_LE(counters.launches, 20);
  EXPECT_EQ(counters.host_waits, 0);
}

TEST_P(Launches, AKernelIsOneAndKeepsTheOrderOfItsStream) {
  const Tensor x = torch::ones({3, 5}).to(first_device());
  const c10::Stream side = device::sim::new_stream(x.device());
  const int64_t before = device::sim::counters().launches;
  const Tensor y = [&] {
    const c10::StreamGuard guard(side);
    return add_dropout(x, x, 2, 0);
  }();
  EXPECT_EQ(device::sim::counters().launches - before, 1);
  EXPECT_TRUE(y.cpu().isnan().all().item<bool>()) << "the default stream has not waited";
  side.synchronize();
  EXPECT_TRUE(y.cpu().eq(3).all().item<bool>());
}

}  // namespace
}  // namespace tutti::ops::cuda
