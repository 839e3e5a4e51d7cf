#include <gtest/gtest.h>
#include <torch/types.h>

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tutti/nas/architecture.h"
#include "tutti/nas/genotype.h"
#include "tutti/nas/network.h"
#include "tutti/nas/search_space.h"
#include "tutti/nas/shape.h"
#include "tutti/nas/supernet.h"

namespace {

namespace nas = tutti::nas;
using enum nas::Op;
using Sizes = std::vector<int64_t>;

constexpr nas::Shape kShape = {
    .channels = 4, .cells = 3, .classes = 5, .input_channels = 1, .stem_stride = 2};

TEST(Released, SearchSpace) {
  EXPECT_EQ(nas::all_ops(), (std::vector{kNone, kMaxPool3x3, kAvgPool3x3, kSkipConnect, kSepConv3x3,
                                         kSepConv5x5, kDilConv3x3, kDilConv5x5}));
  EXPECT_EQ(nas::op_name(kSepConv3x3), "sep_conv_3x3");
  EXPECT_EQ(nas::parse_op("none"), kNone);
  const nas::SearchSpace space{.nodes = nas::kMostNodes, .ops = {kSkipConnect}};
  space.check();
  EXPECT_EQ(space.edges(), nas::SearchSpace::first_edge(nas::kMostNodes));
}

TEST(Released, Genotype) {
  const nas::CellGenotype cell{
      .inputs = {nas::NodeInput{.op = kMaxPool3x3, .source = 0}, nas::NodeInput{kSkipConnect, 1}},
      .concat = {2}};
  EXPECT_EQ(cell.nodes(), 1);
  for (const nas::Genotype& genotype : {nas::Genotype{.normal = cell, .reduce = cell},
                                        nas::darts_v2(), nas::random_genotype({}, /*seed=*/1)}) {
    genotype.check();
    EXPECT_EQ(nas::parse_genotype(nas::to_json_text(genotype)), genotype);
    EXPECT_EQ(nas::parse_genotype(nas::to_darts_text(genotype)), genotype);
  }
}

TEST(Released, Supernet) {
  const nas::SearchSpace space{.nodes = 2};
  const nas::Genotype genotype = nas::random_genotype(space, 1);
  nas::check_candidate(space, genotype);
  EXPECT_EQ(nas::derive(space, nas::one_hot(space, genotype)).normal.nodes(), 2);
  const nas::CellWeights weights{.op_weights = torch::full({5, 2, 8}, 0.125).requires_grad_(),
                                 .edge_norms = nas::edge_softmax(space, torch::zeros({5}))};
  const nas::Architecture architecture{.normal = weights, .reduce = weights};
  architecture.check(space);

  nas::Supernet net(nas::SupernetOptions{.space = space, .shape = kShape, .partial_channels = 2});
  EXPECT_EQ(net->options().partial_channels, 2);
  const torch::Tensor images = torch::randn({3, 1, 16, 16});
  const nas::Calibrated calibrated = net->calibrate(images, genotype);
  for (const torch::Tensor& logits :
       {net->forward(images, architecture), net->forward(images, genotype),
        net->forward(images, calibrated)}) {
    EXPECT_EQ(logits.sizes(), (Sizes{3, 5}));
  }
  net->forward(images, architecture, torch::arange(3), /*detach_arch=*/false).sum().backward();
  EXPECT_TRUE(weights.op_weights.grad().defined());
  EXPECT_GT(net->flops(architecture, 16, 16).item<double>(), 0);
}

TEST(Released, Network) {
  nas::Network net(nas::darts_v2(), nas::NetworkOptions{.shape = kShape, .auxiliary = true});
  EXPECT_TRUE(net->options().auxiliary && net->genotype() == nas::darts_v2());
  const torch::Tensor images = torch::randn({2, 1, 32, 32});
  const auto [logits, auxiliary] = net->forward_training(images, /*drop_path=*/0.1);
  EXPECT_EQ(logits.sizes(), auxiliary.sizes());
  EXPECT_EQ(net(images).sizes(), (Sizes{2, 5}));
}

TEST(Released, StoredNetwork) {
  const std::filesystem::path stored = "tests/released/bcddb80/stored";
  nas::Network net = nas::load_network(stored / "nas_classifier");
  EXPECT_EQ(net->genotype(), nas::read_genotype(stored / "nas_search/genotype.json"));
  const torch::Tensor logits = net(torch::arange(16 * 16.0).sin().view({1, 1, 16, 16}));
  EXPECT_TRUE(
      logits.allclose(torch::tensor({-0.0105, 0.5920, -0.2684, 0.3800, 0.0934, -0.3018}), 0, 1e-4))
      << logits;
}

}  // namespace
