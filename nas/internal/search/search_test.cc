#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/internal/search/searcher.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::nas::internal {
namespace {

using testing::close;
using torch::Tensor;

SearchRecipe tiny_recipe() {
  SearchRecipe recipe = search_preset("demo", Method::kDarts);
  recipe.space = {.nodes = 1,
                  .ops = {Op::kNone, Op::kAvgPool3x3, Op::kSkipConnect, Op::kSepConv3x3}};
  recipe.weights.shape = {.channels = 2, .cells = 3, .classes = 3, .input_channels = 1};
  recipe.edge_norms = true;
  return recipe;
}

Searcher make_searcher(const SearchRecipe& recipe, const device::Placement& placement) {
  torch::manual_seed(0);
  return {recipe, placement, {.dtype = torch::kDouble, .radius = 1e-6}};
}

Batch noisy_batch(int64_t rows) {
  return {testing::noise({rows, 1, 6, 6}), torch::randint(3, {rows}, torch::kLong),
          torch::arange(rows)};
}

Tensor joined(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> flat;
  for (const Tensor& tensor : tensors) flat.push_back(tensor.detach().flatten().cpu());
  return torch::cat(flat);
}

Tensor logit_gradients(Searcher& searcher) {
  std::vector<Tensor> gradients;
  for (const Tensor& logits : searcher.model()->controller->parameters())
    gradients.push_back(logits.grad());
  return joined(gradients);
}

class Searches : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Searches);

TEST_P(Searches, TheSecondOrderGradientIsThatOfExactUnrolling) {
  constexpr double kRate = 0.1;
  const SearchRecipe recipe = tiny_recipe();
  Searcher searcher = make_searcher(recipe, place(2)),
           exact = make_searcher(recipe, device::select("cpu"));
  const Batch training = noisy_batch(5), valid = noisy_batch(3);
  // One step gives the momentum a value.
  searcher.train_weights(training, {}, kRate);
  exact.train_weights(training, {}, kRate);
  searcher.second_order_gradient(training, valid, {}, kRate);

  SearchModel& net = exact.model();
  const std::vector<Tensor> logits = net->controller->parameters();
  for (const Tensor& each : logits) each.set_requires_grad(true);
  const auto loss = [&](const Batch& batch) {
    return cross_entropy_sum(
               net->supernet->forward(batch.images, net->controller->forward(), {}, false),
               batch.labels) /
           batch.labels.size(0);
  };
  // The weights become the unrolled step itself, as a function of the logits, in a second model.
  const auto weights = net->supernet->named_parameters();
  const std::vector<Tensor> slopes =
      torch::autograd::grad({loss(training)}, weights.values(), {}, true, /*create_graph=*/true);
  Supernet unrolled(net->supernet->options());
  unrolled->to(torch::kDouble);
  const std::vector<Tensor> momenta = exact.momenta();
  // Those are in the order of the names.
  std::vector<std::string> names = weights.keys();
  std::ranges::sort(names);
  for (size_t i = 0; i < slopes.size(); ++i) {
    const Tensor weight = weights[i].value();
    const Tensor step =
        slopes[i] + 3e-4 * weight +
        0.9 * momenta.at(std::ranges::find(names, weights[i].key()) - names.begin());
    unrolled->named_parameters()[weights[i].key()].requires_grad_(false).copy_(weight -
                                                                               kRate * step);
  }
  const Tensor first_order = joined(torch::autograd::grad({loss(valid)}, logits));
  net->supernet = unrolled;
  const Tensor expected = joined(torch::autograd::grad({loss(valid)}, logits));
  EXPECT_TRUE(close(logit_gradients(searcher), expected, 1e-7));
  EXPECT_FALSE(close(first_order, expected, 1e-4));
}

TEST_P(Searches, EachStepLeavesTheOtherParametersBitIdentical) {
  Searcher searcher = make_searcher(tiny_recipe(), place(2));
  const auto weights = [&] { return joined(searcher.model()->supernet->parameters()); };
  const auto logits = [&] { return joined(searcher.model()->controller->parameters()); };
  const Batch batch = noisy_batch(4);
  for (const bool second_order : {false, true}) {
    const Tensor old_weights = weights(), old_logits = logits();
    searcher.train_logits(second_order ? searcher.second_order_gradient(batch, batch, {}, 0.1)
                                       : searcher.first_order_gradient(batch, {}));
    const Tensor new_logits = logits();
    EXPECT_TRUE(weights().equal(old_weights));
    EXPECT_FALSE(new_logits.equal(old_logits));
    searcher.train_weights(batch, {}, 0.1);
    EXPECT_TRUE(logits().equal(new_logits));
    EXPECT_FALSE(weights().equal(old_weights));
  }
}

TEST_P(Searches, ThePenaltyCountsOnceAndGumbelNoiseIsSharedOnAnyNumber) {
  SearchRecipe recipe = tiny_recipe();
  const auto gradients = [&](const device::Placement& placement) {
    Searcher searcher = make_searcher(recipe, placement);
    const Batch batch = noisy_batch(7);
    searcher.first_order_gradient(batch, Noise::draw(recipe.space, 3, 0.5));
    return logit_gradients(searcher);
  };
  const Tensor free = gradients(device::select("cpu"));
  recipe.flops_penalty = 2;
  const Tensor expected = gradients(device::select("cpu"));
  // Descending lowers the logit of the costliest operation, and raises that of none.
  EXPECT_GT((expected - free)[3].item<double>(), 0.01);
  EXPECT_LT((expected - free)[0].item<double>(), -0.01);
  for (const int replicas : {2, 3}) EXPECT_TRUE(close(gradients(place(replicas)), expected));
}

class SimulatedSearches : public testing::OnDevices {};
TUTTI_ON_DEVICES(SimulatedSearches, testing::Hardware::kSim);

TEST_P(SimulatedSearches, StepsWaitForNoCheckAndEndWhereOneDeviceDoes) {
  SearchRecipe recipe = tiny_recipe();
  recipe.weights.shape.channels = 8;
  const Batch batch = noisy_batch(4);
  const auto search = [&](Searcher& searcher) {
    searcher.train_logits(searcher.first_order_gradient(batch, {}));
    searcher.train_weights(batch, {}, 0.1);
    searcher.train_logits(searcher.second_order_gradient(batch, batch, {}, 0.1));
    return searcher.classify(batch.images).detach();
  };
  Searcher searcher = make_searcher(recipe, place(2)), alone = make_searcher(recipe, place(1));
  for (int call = 0; call < testing::kCheckedCalls; ++call) {
    search(searcher);
    search(alone);
  }
  const int64_t waits = device::sim::counters().host_waits;
  const Tensor logits = search(searcher);
  EXPECT_EQ(device::sim::counters().host_waits, waits);
  EXPECT_TRUE(close(logits, search(alone), 1e-7));
}

TEST_P(SimulatedSearches, WeightsTravelOnlyAfterTheyChange) {
  SearchRecipe recipe = tiny_recipe();
  recipe.weights.shape.channels = 8;
  Searcher searcher = make_searcher(recipe, place(2));
  const Batch batch = noisy_batch(2);
  const auto traffic_of = [](const auto& work) {
    const int64_t before = device::sim::counters().peer_bytes;
    work();
    return device::sim::counters().peer_bytes - before;
  };
  const auto train = [&] { searcher.train_weights(batch, {}, 0.1); };
  const int64_t weights = 8 * io::count_parameters(*searcher.model()->supernet);
  train();
  const int64_t after_a_step = traffic_of(train);
  searcher.train_logits(searcher.first_order_gradient(batch, {}));
  EXPECT_EQ(traffic_of(train), after_a_step - weights);

  const torch::NoGradGuard no_grad;
  const auto held = searcher.hold_for_inference();
  searcher.classify(batch.images);
  // The second device's row of three logits.
  EXPECT_EQ(traffic_of([&] { searcher.classify(batch.images); }), 3 * 8);
}

TEST(Presets, Cifar10HasThePapersSettings) {
  const SearchRecipe search = search_preset("cifar10", Method::kDarts2);
  EXPECT_EQ(io::count_parameters(*Supernet(SupernetOptions{search.space, search.weights.shape})),
            1'930'618);
  const WeightRecipe final = train_preset("cifar10").weights;
  EXPECT_EQ(
      std::tuple(final.shape.channels, final.shape.cells, final.epochs, final.augmentation.cutout),
      std::tuple(36, 20, 600, 16));
}

}  // namespace
}  // namespace tutti::nas::internal
