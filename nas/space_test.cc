#include "tutti/nas/space.h"

#include <ATen/record_function.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/macro.h"
#include "tutti/nas/network.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::nas {
namespace {

using testing::close;
using testing::error_of;
using testing::noise;
using testing::says;
using torch::Tensor;

constexpr ImageTask kTask{.channels = 2, .height = 9, .width = 10, .classes = 3};

// Runs one image in float64, which ATen's operators serve, and adds up what they multiply.
int64_t observed_multiply_adds(torch::nn::Sequential network, std::vector<int64_t> shape) {
  struct Counted : at::ObserverContext {};
  static int64_t sum = 0;
  static int64_t for_an_output = 0;
  const auto before = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = call.name();
    // nn::Linear goes straight to addmm, which the other two may call in their turn.
    const bool product = name == "aten::addmm";
    if (for_an_output > 0 || (name != "aten::conv2d" && name != "aten::linear" && !product))
      return nullptr;
    const Tensor& second = call.inputs()[1].toTensor();
    for_an_output = second.numel() / second.size(0);
    return std::make_unique<Counted>();
  };
  const auto after = [](const at::RecordFunction& call, at::ObserverContext* counted) {
    if (counted != nullptr)
      sum += std::exchange(for_an_output, 0) * call.outputs()[0].toTensor().numel();
  };
  network->to(torch::kDouble);
  network->eval();
  shape.insert(shape.begin(), 1);
  sum = 0;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(before, after).needsInputs(true).needsOutputs(true));
  network->forward(noise(shape));
  at::removeCallback(handle);
  return sum;
}

void expect_true_costs(const Space& space, const Choices& choices) {
  SCOPED_TRACE(space.genotype(choices));
  const std::vector<Layer> layers = space.layers(choices);
  EXPECT_EQ(multiply_adds(layers), observed_multiply_adds(space.network(choices), {2, 9, 10}));
  for (const Layer& layer : layers)
    EXPECT_EQ(layer.multiply_adds, observed_multiply_adds(layer.make(), layer.input)) << layer.name;
}

MacroSupernet make_macro_supernet() {
  torch::manual_seed(0);
  MacroSupernet net(kTask);
  net->to(torch::kDouble);
  return net;
}

// The paper's description, with the supernet's tensors. `weights` is [B, 8, 3].
Tensor plain_macro(const torch::nn::Module& net, const Tensor& images, const Tensor& weights) {
  const io::NamedTensors state = io::state_of(net);
  const auto unit = [&](const std::string& block, int number, const Tensor& x, int64_t stride) {
    const Tensor& weight = state.at(c10::str(block, ".conv", number));
    const std::string norm = c10::str(block, ".norm", number);
    return torch::batch_norm(
        torch::conv2d(x, weight, {}, stride, weight.size(2) / 2, 1, x.size(1) / weight.size(1)),
        state.at(norm + "_weight"), state.at(norm + "_bias"), {}, {}, true, 0, 1e-5, false);
  };
  Tensor x = unit("stem", 0, images, 1).relu();
  for (int64_t layer = 0; const int64_t stride : {2, 1, 2, 1, 1, 2, 1, 1}) {
    const auto name = [&](int block) { return c10::str("layer", layer, "_block", block); };
    std::vector<Tensor> results = {stride == 1 ? x : unit(name(0), 0, x, 2)};
    for (const int block : {1, 2}) {
      const Tensor wide = unit(name(block), 1, unit(name(block), 0, x, 1).relu(), stride).relu();
      const Tensor narrow = unit(name(block), 2, wide, 1);
      results.push_back(stride == 1 ? x + narrow : narrow);
    }
    x = torch::einsum("bkchw,bk->bchw", {torch::stack(results, 1), weights.select(1, layer++)});
  }
  return torch::linear(unit("head", 0, x, 1).relu().mean(3).mean(2),
                       state.at("head.classifier_weight"), state.at("head.classifier_bias"));
}

TEST(MacroSpace, HasThePublishedSizeOfItsSmallestNetwork) {
  const Choices least = parse_macro_genotype("00000000");
  EXPECT_EQ(multiply_adds(MacroSpace().layers(least)), 7'713'280);
  EXPECT_EQ(io::count_parameters(*MacroNetwork(least)), 387'882);
}

TEST(Spaces, CountWhatTheirNetworksMultiply) {
  for (const char* digits : {"12010210", "01202102"})
    expect_true_costs(MacroSpace(kTask), parse_macro_genotype(digits));
  for (const int64_t stride : {1, 2}) {
    const Shape shape{.channels = 4,
                      .cells = 2 + 2 * stride,
                      .classes = 3,
                      .input_channels = 2,
                      .stem_stride = stride};
    const CellSpace space({.network = shape, .height = 9, .width = 10});
    for (uint64_t seed = 0; seed < 3; ++seed)
      expect_true_costs(space, space.choices(random_genotype({}, seed)));
  }
}

TEST(MacroSpace, OnlyTheIdentitiesWithinAStageMove) {
  const MacroSpace space;
  const auto canonical = [&](const char* digits) {
    return space.genotype(space.canonical(parse_macro_genotype(digits)));
  };
  EXPECT_EQ(canonical("10101102"), "10110120");
  EXPECT_EQ(canonical("01012021"), "01012021");
  EXPECT_EQ(canonical("00100100"), "00100100");
}

TEST(CellSpace, EachOptionIsAnotherNode) {
  const CellSpace space({.supernet = {.space = {.nodes = 3}}});
  ASSERT_EQ(space.options(), (std::vector<int64_t>{49, 147, 294, 49, 147, 294}));
  std::set<std::string> seen;
  for (int64_t option = 0; option < 294; ++option) {
    const Choices choices = {0, 5, 7, 48, 146, option};
    EXPECT_EQ(space.choices(space.cells(choices)), choices);
    seen.insert(space.genotype(choices));
  }
  EXPECT_EQ(seen.size(), 294);
  EXPECT_THAT(error_of([&] { space.cells({0, 0, 294, 0, 0, 0}); }), says("choice 2", "0 to 293"));
}

TEST(MacroFiles, HoldGenotypesAndNetworks) {
  const Choices choices = parse_macro_genotype("12010210");
  EXPECT_EQ(choices, (Choices{1, 2, 0, 1, 0, 2, 1, 0}));
  EXPECT_EQ(parse_macro_genotype(internal::macro_json_text(choices)), choices);
  EXPECT_EQ(parse_macro_genotype(R"({"layers": "12010210"})"), choices);
  for (const char* bad : {"1201021", "12010213", "", R"({"layers": 12010210})"})
    EXPECT_THAT(error_of([&] { parse_macro_genotype(bad); }), says("eight digits")) << bad;
  EXPECT_THAT(error_of([] {
                parse_macro_genotype(R"({"model_type":"tutti_macro_genotype","format_version":2})");
              }),
              says("newer Tutti"));

  MacroNetwork network(choices, kTask);
  const Tensor images = torch::randn({3, 2, 9, 10});
  network->forward(images);
  network->eval();
  const std::filesystem::path folder = ::testing::TempDir();
  io::save_model(folder, internal::kMacroNetworkFormat, internal::network_config(*network),
                 io::state_of(*network));
  EXPECT_TRUE(load_macro_network(folder)->forward(images).equal(network->forward(images)));
  EXPECT_THAT(error_of([&] { load_network(folder); }), says("model_type"));
}

class MacroOnReplicas : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(MacroOnReplicas);

TEST_P(MacroOnReplicas, SampleIUsesArchitectureIModR) {
  const MacroSupernet plain = make_macro_supernet();
  const Tensor images = noise({5, 2, 9, 10});
  const Tensor weights = noise({8, 3, 3}).softmax(-1).requires_grad_();
  const Tensor expected =
      plain_macro(*plain, images, weights.transpose(0, 1).index({torch::arange(5) % 3}));
  expected.sin().sum().backward();
  const Tensor expected_gradient = std::exchange(weights.mutable_grad(), {});

  dp::DataParallel parallel(make_macro_supernet, place(3));
  const Tensor logits = parallel.forward(images, dp::shared(weights), torch::arange(5), false);
  logits.sin().sum().backward();
  EXPECT_TRUE(close(logits, expected));
  EXPECT_TRUE(close(weights.grad(), expected_gradient, 1e-8));
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *plain, 1e-8));
  EXPECT_THAT(error_of([&] { parallel.forward(images, dp::shared(weights)); }), says("arange"));
}

TEST_P(MacroOnReplicas, ASharedArchitectureRunsOnlyItsOwnBlocks) {
  const Choices choices = parse_macro_genotype("12010210");
  const Tensor images = noise({3, 2, 9, 10});
  const Tensor one_hot = torch::one_hot(torch::tensor(choices), 3).to(torch::kDouble);
  const Tensor expected = plain_macro(*make_macro_supernet(), images, one_hot.expand({3, 8, 3}));

  dp::DataParallel parallel(make_macro_supernet, place(2));
  const Tensor logits = parallel.forward(images, dp::shared(choices));
  logits.sum().backward();
  EXPECT_TRUE(close(logits, expected));
  EXPECT_TRUE(close(parallel.forward(images, dp::shared(one_hot)), expected));

  // The network of those choices has just the parameters that got a gradient.
  MacroNetwork network(choices, kTask);
  network->to(torch::kDouble);
  auto own = network->named_parameters();
  const torch::NoGradGuard no_grad;
  for (const auto& item : parallel.module()->named_parameters()) {
    ASSERT_EQ(item.value().grad().defined(), own.contains(item.key())) << item.key();
    if (own.contains(item.key())) own[item.key()].copy_(item.value());
  }
  EXPECT_TRUE(close(network->forward(images), expected));
}

}  // namespace
}  // namespace tutti::nas
