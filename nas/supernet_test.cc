#include "tutti/nas/supernet.h"

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstdint>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/kernels/row_random.h"
#include "tutti/nas/network.h"
#include "tutti/nas/testing/plain_net.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::nas {
namespace {

using testing::close;
using testing::error_of;
using testing::noise;
using testing::says;
using torch::Tensor;

SupernetOptions small_options(int64_t partial = 1) {
  return {.space = {.nodes = 2},
          .shape = {.channels = 2 * partial, .cells = 3, .classes = 3, .input_channels = 2},
          .partial_channels = partial};
}

Supernet make_supernet(const SupernetOptions& options) {
  torch::manual_seed(0);
  Supernet net(options);
  net->to(torch::kDouble);
  return net;
}

// A rollout of 0 leaves that axis out.
Architecture draw_architecture(const SearchSpace& space, int64_t rollout, bool edge_norms) {
  const auto cell = [&] {
    const int64_t ops = std::ssize(space.ops);
    CellWeights weights{
        (rollout > 0 ? noise({space.edges(), rollout, ops}) : noise({space.edges(), ops}))
            .softmax(-1)
            .requires_grad_()};
    if (edge_norms)
      weights.edge_norms = edge_softmax(space, noise({space.edges()})).requires_grad_();
    return weights;
  };
  return {cell(), cell()};
}

// Joined, and taken away.
Tensor take_gradients(const Architecture& architecture) {
  std::vector<Tensor> parts;
  for (const CellWeights& cell : {architecture.normal, architecture.reduce}) {
    parts.push_back(std::exchange(cell.op_weights.mutable_grad(), {}).flatten());
    if (cell.edge_norms) parts.push_back(std::exchange(cell.edge_norms->mutable_grad(), {}));
  }
  return torch::cat(parts);
}

TEST(Sizes, AreThoseOfDarts) {
  EXPECT_EQ(io::count_parameters(*Supernet()), 1'930'618);
  EXPECT_EQ(io::count_parameters(*Network(darts_v2())), 3'349'342);
}

TEST(Supernet, MatchesThePlainNetInAnyCombination) {
  for (int combination = 0; combination < 16; ++combination) {
    SCOPED_TRACE(combination);
    const SupernetOptions options = small_options((combination & 1) != 0 ? 2 : 1);
    Supernet net = make_supernet(options);
    const Architecture architecture =
        draw_architecture(options.space, (combination & 2) != 0 ? 3 : 0, (combination & 4) != 0);
    const Tensor images = noise({5, 2, 7, 8});
    net->forward(images, architecture);
    net->train((combination & 8) != 0);

    const Tensor expected = testing::PlainNet(*net).search(options, images, architecture);
    expected.sin().sum().backward();
    const Tensor expected_gradients = take_gradients(architecture);
    const Tensor actual = net->forward(images, architecture, {}, /*detach_arch=*/false);
    actual.sin().sum().backward();
    EXPECT_TRUE(close(actual, expected));
    EXPECT_TRUE(close(take_gradients(architecture), expected_gradients));
  }
}

TEST(Supernet, MovesRunningStatisticsAsBatchNormDoes) {
  Supernet net = make_supernet(small_options()), plain = make_supernet(small_options());
  const Architecture architecture = draw_architecture(small_options().space, 0, false);
  const Tensor images = noise({3, 2, 6, 6});
  net->forward(images, architecture);
  testing::PlainNet(*plain).search(small_options(), images, architecture);
  EXPECT_TRUE(testing::same_buffers(*net, *plain));
}

TEST(Supernet, TheKernelsGiveWhatFloat64Does) {
  SupernetOptions options = small_options();
  options.shape.channels = 6;
  Supernet exact = make_supernet(options), fast = make_supernet(options);
  fast->to(torch::kFloat);
  const Architecture architecture = draw_architecture(options.space, 2, true);
  const Tensor images = noise({9, 2, 7, 7});
  exact->forward(images, architecture, {}, false).sin().sum().backward();
  const Tensor expected = take_gradients(architecture);
  fast->forward(images.to(torch::kFloat), architecture, {}, false).sin().sum().backward();
  EXPECT_TRUE(close(take_gradients(architecture), expected, 1e-3));
  const auto others = exact->named_parameters();
  for (const auto& item : fast->named_parameters()) {
    EXPECT_TRUE(close(item.value().grad().to(torch::kDouble), others[item.key()].grad(), 1e-3))
        << item.key();
  }
}

TEST(Supernet, DetachesTheArchitectureByDefault) {
  const Architecture architecture = draw_architecture(small_options().space, 0, true);
  make_supernet(small_options())->forward(noise({2, 2, 4, 4}), architecture).sum().backward();
  EXPECT_FALSE(architecture.normal.op_weights.grad().defined());
  EXPECT_FALSE(architecture.reduce.edge_norms->grad().defined());
}

TEST(Supernet, ADiscreteCandidateIsItsOneHotWeightsAndTouchesNothingElse) {
  for (const int64_t partial : {1, 2}) {
    const SupernetOptions options = small_options(partial);
    const Genotype genotype = random_genotype(options.space, partial);
    Architecture weights = one_hot(options.space, genotype);
    for (CellWeights* cell : {&weights.normal, &weights.reduce})
      cell->edge_norms = cell->op_weights.sum(1);
    Supernet discrete = make_supernet(options), mixed = make_supernet(options);
    const Tensor images = noise({4, 2, 6, 6});
    const Tensor logits = discrete->forward(images, genotype),
                 expected = mixed->forward(images, weights);
    EXPECT_TRUE(close(logits, expected));
    (logits.sin() + expected.sin()).sum().backward();
    const auto others = mixed->named_parameters();
    for (const auto& item : discrete->named_parameters()) {
      const Tensor gradient = others[item.key()].grad();
      EXPECT_TRUE(close(item.value().grad(), gradient.any().item<bool>() ? gradient : Tensor()))
          << item.key();
    }
  }
}

TEST(Supernet, CalibrationUsesTheCandidatesOwnStatisticsAndChangesNothing) {
  Supernet net = make_supernet(small_options());
  const Genotype genotype = random_genotype(small_options().space, 0);
  const Tensor images = noise({6, 2, 6, 6});
  const Calibrated candidate = net->calibrate(images, genotype);
  const Tensor some = net->forward(images.slice(0, 0, 2), candidate);
  EXPECT_TRUE(testing::same_buffers(*net, *make_supernet(small_options()), 0));
  EXPECT_TRUE(close(some, net->forward(images, genotype).slice(0, 0, 2)));
}

TEST(Supernet, CountsTheMultiplyAddsOfTheChosenOperations) {
  const SupernetOptions options{.space = {.nodes = 1}, .shape = {.channels = 4, .cells = 3}};
  const CellGenotype cell{{{Op::kDilConv3x3, 0}, {Op::kSkipConnect, 1}}, {2}};
  // 4 channels at 8x8, then reductions to 8 at 4x4 and 16 at 2x2, whose skips are convolutions.
  const double expected = 64 * (36 + 16) + 16 * (72 + 64 + 64) + 4 * (144 + 256 + 256);
  EXPECT_EQ(Supernet(options)->flops(one_hot(options.space, {cell, cell}), 8, 8).item<double>(),
            expected);
}

TEST(Supernet, SaysWhatIsWrong) {
  Supernet net = make_supernet(small_options());
  const Tensor images = noise({4, 2, 4, 4});
  const Architecture rollout = draw_architecture(small_options().space, 3, false);
  EXPECT_THAT(error_of([&] { net->forward(images, draw_architecture({}, 0, false)); }),
              says("[14, 8]", "[5, 8]", "dp::shared"));
  EXPECT_THAT(error_of([&] { net->forward(images, darts_v2()); }), says("2 nodes"));
  EXPECT_THAT(error_of([&] { net->forward(images[0], rollout); }), says("[B, 2, H, W]"));
  EXPECT_THAT(error_of([] { Supernet(SupernetOptions{.partial_channels = 3}); }),
              says("partial_channels", "16"));
  EXPECT_THAT(error_of([] { Supernet(SupernetOptions{.shape = {.cells = 2}}); }),
              says("cells is 2"));
  dp::DataParallel parallel([] { return make_supernet(small_options()); }, device::select("2xcpu"));
  EXPECT_THAT(error_of([&] { parallel.forward(images, dp::shared(rollout)); }),
              says("torch::arange(B)"));
}

TEST(Network, MatchesThePlainNet) {
  torch::manual_seed(0);
  const NetworkOptions options{.shape = {.channels = 2, .cells = 4, .classes = 3},
                               .auxiliary = true};
  for (const uint64_t seed : {0, 1, 2}) {
    Genotype genotype = seed == 0 ? darts_v2() : random_genotype({}, seed);
    if (seed == 2) genotype.normal.concat = {5, 3};
    Network net(genotype, options);
    net->to(torch::kDouble);
    for (const Tensor& parameter : net->parameters())
      parameter.data().add_(0.1 * torch::randn_like(parameter));
    const Tensor images = noise({3, 3, 32, 32});
    const auto [logits, side] = net->forward_training(images, 0);
    const auto [expected, expected_side] =
        testing::PlainNet(*net).final(genotype, options.shape, images);
    EXPECT_TRUE(close(logits, expected));
    EXPECT_TRUE(close(side, expected_side));
    EXPECT_FALSE(close(std::get<0>(net->forward_training(images, 0.5)), logits));
  }
}

class OnReplicas : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(OnReplicas);

TEST_P(OnReplicas, SampleIUsesArchitectureIModROnAnyNumber) {
  struct Sizes {
    int replicas;
    int64_t batch, rollout, partial;
  };
  for (const auto [replicas, batch, rollout, partial] :
       {Sizes{1, 5, 2, 1}, {2, 7, 3, 2}, {3, 7, 4, 1}, {4, 6, 5, 2}, {4, 3, 2, 1}}) {
    SCOPED_TRACE(c10::str(replicas, " replicas, batch ", batch));
    SupernetOptions options = small_options(partial);
    options.space.ops = {Op::kNone, Op::kAvgPool3x3, Op::kSkipConnect, Op::kSepConv3x3};
    Supernet plain = make_supernet(options);
    const Architecture architecture = draw_architecture(options.space, rollout, partial > 1);
    const Tensor images = noise({batch, 2, 5, 5});
    const Tensor expected = testing::PlainNet(*plain).search(options, images, architecture);
    expected.sin().mean().backward();
    const Tensor expected_gradients = take_gradients(architecture);

    dp::DataParallel parallel([&] { return make_supernet(options); }, place(replicas));
    const Tensor logits =
        parallel.forward(images, dp::shared(architecture), torch::arange(batch), false);
    logits.sin().mean().backward();
    EXPECT_TRUE(close(logits, expected));
    EXPECT_TRUE(close(take_gradients(architecture), expected_gradients));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *plain));
    EXPECT_TRUE(testing::same_buffers(*parallel.module(), *plain));

    parallel.module()->zero_grad();
    parallel.backward(
        [](Supernet& net, const Tensor& x, const Architecture& weights, const Tensor& rows) {
          const Tensor y = net->forward(x, weights, rows, /*detach_arch=*/false);
          return dp::Loss{.sum = y.sin().sum(), .count = y.numel()};
        },
        images, dp::shared(architecture), torch::arange(batch));
    EXPECT_TRUE(close(take_gradients(architecture), expected_gradients));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *plain));
  }
}

TEST_P(OnReplicas, ADiscreteCandidateMatchesOneDevice) {
  const Genotype genotype = random_genotype(small_options().space, 5);
  Supernet plain = make_supernet(small_options());
  const Tensor images = noise({5, 2, 6, 6});
  plain->forward(images, genotype).sin().sum().backward();
  dp::DataParallel parallel([] { return make_supernet(small_options()); }, place(3));
  parallel.forward(images, dp::shared(genotype)).sin().sum().backward();
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *plain));
  EXPECT_TRUE(testing::same_buffers(*parallel.module(), *plain));
}

TEST_P(OnReplicas, PerShardBatchNormSeesTheShardAndMergesTheStatistics) {
  const Genotype genotype = random_genotype(small_options().space, 5);
  Supernet plain = make_supernet(small_options());
  const Tensor images = noise({5, 2, 6, 6});
  plain->forward(images, genotype);
  dp::DataParallel parallel([] { return make_supernet(small_options()); }, place(2),
                            {.batch_norm = dp::BatchNorm::kPerShard});
  const Tensor logits = parallel.forward(images, dp::shared(genotype));
  const char* first_layer = "backbone.stem_norm_running_var";
  EXPECT_TRUE(
      close(parallel.module()->named_buffers()[first_layer], plain->named_buffers()[first_layer]));
  EXPECT_TRUE(close(logits.slice(0, 3), plain->forward(images.slice(0, 3), genotype)));
}

TEST_P(OnReplicas, DropPathFollowsTheRow) {
  const auto make = [] {
    torch::manual_seed(0);
    Network net(darts_v2(),
                NetworkOptions{.shape = {.channels = 2, .cells = 3}, .auxiliary = true});
    net->to(torch::kDouble);
    return net;
  };
  const auto run = [](Network& net, const Tensor& x, const Tensor& rows) {
    const kernels::RowRandom random(1, 2, rows);
    const auto [logits, side] = net->forward_training(x, 0.3);
    return logits + side;
  };
  Network plain = make();
  const Tensor images = noise({5, 3, 8, 8});
  dp::DataParallel parallel(make, place(3));
  EXPECT_TRUE(close(parallel.apply(run, images, dp::host(torch::arange(5))),
                    run(plain, images, torch::arange(5))));
}

TEST(Supernet, NeverWaitsForTheDevice) {
  const c10::Device device = device::select("sim:0").devices[0];
  Supernet net = make_supernet(small_options(2));
  net->to(device);
  const Architecture architecture = draw_architecture(small_options().space, 2, true);
  const Tensor images = noise({3, 2, 4, 4}).to(device);
  device::sim::reset();
  net->forward(images, architecture, torch::arange(3));
  net->forward(images, random_genotype(small_options().space, 0));
  EXPECT_EQ(device::sim::counters().host_waits, 0);
}

}  // namespace
}  // namespace tutti::nas
