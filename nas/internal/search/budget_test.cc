#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/search/fitting.h"
#include "tutti/nas/internal/search/screening.h"
#include "tutti/nas/internal/search/selection.h"
#include "tutti/nas/internal/search/standings.h"
#include "tutti/nas/macro.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::nas::internal {
namespace {

namespace nn = torch::nn;
using testing::error_of;
using testing::says;

// Option k of every decision is a layer of k + 1 multiply-adds and as many modules.
struct Ladder : Space {
  explicit Ladder(int64_t decisions) : decisions(decisions) {}

  std::vector<int64_t> options() const override {
    std::vector<int64_t> counts(decisions, 4);
    return counts;
  }
  std::vector<Layer> layers(const Choices& choices) const override {
    std::vector<Layer> layers;
    for (const int64_t option : choices) {
      layers.push_back({std::to_string(option), option + 1, {1}, [option] {
                          nn::Sequential layer;
                          for (int64_t i = 0; i <= option; ++i) layer->push_back(nn::Identity());
                          return layer;
                        }});
    }
    return layers;
  }
  std::shared_ptr<SharedWeights> supernet() const override { return nullptr; }

  int64_t decisions;
};

// Whole networks take longer than their layers add up to, and the larger ones more so.
double squared_length(const std::function<nn::Sequential()>& make, const std::vector<int64_t>&) {
  const auto length = static_cast<double>(make()->size());
  return length * length;
}

TEST(CostMeter, ACapThatNothingMeetsGivesTheLeastCost) {
  const auto refusal = [](const Space& space, const Budget& budget) {
    return error_of([&] { CostMeter(space, budget, {1}, squared_length); });
  };
  EXPECT_THAT(refusal(MacroSpace(), {.max_flops = 7e6}), says("--max_flops=7000000", "7713280"));
  EXPECT_EQ(refusal(MacroSpace(), {.max_flops = 7'713'280}), "no exception");
  EXPECT_THAT(refusal(Ladder(3), {.max_latency_ms = 8}), says("--max_latency_ms=8", "is 9 ms"));
  EXPECT_THAT(refusal(Ladder(3), {.max_flops = NAN}), says("positive"));

  // Too large to list. Pools multiply nothing.
  const SearchSpace cells{.ops = {Op::kSepConv3x3, Op::kSkipConnect, Op::kAvgPool3x3}};
  const Genotype pools = random_genotype({.ops = {Op::kAvgPool3x3}}, 0);
  EXPECT_THAT(refusal(CellSpace({.supernet = {cells}}), {.max_flops = 1}),
              says(c10::str(" ", multiply_adds(layers_of(pools, {}, 32, 32)), " ")));
}

TEST(Fitting, DrawsEveryArchitectureUnderTheCapOfASmallSpace) {
  const Ladder space(3);
  CostMeter meter(space, {.max_flops = 5}, {1}, nullptr);
  const std::vector<Choices> drawn = draw_fitting(meter, 100, 0);
  // Up to two steps, shared among three places.
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 10);
  EXPECT_EQ(drawn.size(), 10);
  EXPECT_NE(draw_fitting(meter, 100, 1), drawn);
}

TEST(Fitting, WalksUnderACapThatFewArchitecturesOfALargeSpaceMeet) {
  const Ladder space(20);
  CostMeter meter(space, {.max_flops = 24}, {1}, nullptr);
  const std::vector<Choices> drawn = draw_fitting(meter, 200, 0);
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 200);
  std::map<int64_t, int> by_cost;
  for (const Choices& choices : drawn) ++by_cost[multiply_adds(space.layers(choices))];
  // Of the 10,606 that fit, 83% are at the cap.
  EXPECT_EQ(by_cost.rbegin()->first, 24);
  EXPECT_NEAR(by_cost[24], 167, 25);
}

TEST(Fitting, ShrinksWhatMattersLeastUntilTheWholeNetworkFits) {
  const Ladder space(3);
  const auto merit = [](const Choices& c) {
    return static_cast<double>(c[0] + 9 * c[1] + 3 * c[2]);
  };
  CostMeter counted(space, {.max_flops = 8}, {1}, nullptr);
  EXPECT_EQ(shrink_to_fit(counted, {3, 3, 3}, merit), (Choices{0, 3, 2}));

  CostMeter timed(space, {.max_latency_ms = 30}, {1}, squared_length);
  EXPECT_EQ(timed.estimate({1, 2, 1}).latency_ms, 6 + 4 + 9 + 4);
  EXPECT_EQ(timed.measure({1, 2, 1}).latency_ms, 49);
  EXPECT_EQ(shrink_to_fit(timed, {1, 2, 1}, merit), (Choices{0, 2, 0}));
}

TEST(CostMeter, TheDefaultCapIsAThirdOfTheWayAndAlwaysFits) {
  EXPECT_EQ(default_cap(MacroSpace()), 4e7);
  const Span ladder = multiply_add_span(Ladder(20));
  EXPECT_EQ(std::pair(ladder.least, ladder.most), std::pair(20L, 80L));
  const MacroSpace many_classes({.height = 1, .width = 1, .classes = 100000});
  EXPECT_GE(default_cap(many_classes), multiply_add_span(many_classes).least);
}

TEST(Screening, BreadthCountsWhatEachProductReadsOnce) {
  const auto make = [] {
    return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(4, 9, 3).stride(2).padding(1)),
                          nn::BatchNorm2d(9), nn::Flatten(), nn::Linear(81, 16), nn::ReLU(),
                          nn::Linear(nn::LinearOptions(16, 2).bias(false)));
  };
  EXPECT_EQ(breadth_of({"all", 1, {4, 5, 5}, make}), 10 + 9 + 4);
  EXPECT_THAT(error_of([&] { breadth_of({"all", 1, {5, 5, 4}, make}); }),
              says("'all'", "[1, 5, 5, 4]"));
}

TEST(Screening, TheScoreOfFusedLayersIsThatOfTheirShapes) {
  // The stem, an inverted residual, two strided 1x1 convolutions and the head.
  const std::vector<double> reads = {3 * 1024, 32 * 1024, 96 * 1024, 96 * 256,
                                     64 * 256, 128 * 64,  256 * 16,  1280};
  const std::vector<double> costs = {27 * 32 * 1024, 96 * (32 * 1024 + (9 + 64) * 256),
                                     64 * 128 * 64, 128 * 256 * 16, 1280 * (256 * 16 + 10)};
  double breadth = 1, product = 1;
  for (const double values : reads) breadth += std::sqrt(values);
  for (const double cost : costs) product *= cost;
  EXPECT_NEAR(screen(MacroSpace(), {{1, 0, 0, 0, 0, 0, 0, 0}})[0],
              std::log(breadth * std::pow(product, 0.2)), 1e-9);

  const SearchSpace cells{.nodes = 1, .ops = {Op::kAvgPool3x3, Op::kDilConv3x3, Op::kSepConv3x3}};
  // With no, one and two convolutions on each edge.
  EXPECT_EQ(ranks_of(screen(CellSpace({.supernet = {cells}}), {{0, 0}, {4, 4}, {8, 8}})),
            ranks_of({0, 1, 2}));
}

TEST(Screening, EqualScoresShareARank) {
  EXPECT_EQ(ranks_of({9, 5, 1, 5}), (std::vector{0.875, 0.5, 0.125, 0.5}));
}

// The sums of the choices that a selection shows to its fitness, which are also their fitness.
std::vector<int64_t> selected(int64_t decisions, const Budget& budget, Method method) {
  const Ladder space(decisions);
  CostMeter meter(space, budget, {1}, nullptr);
  std::vector<int64_t> sums;
  std::set<Choices> seen;
  select_architectures(meter, {.method = method, .candidates = 400}, 0, [&](const auto& fresh) {
    std::vector<double> scores;
    for (const Choices& choices : fresh) {
      EXPECT_TRUE(seen.insert(choices).second);
      scores.push_back(sums.emplace_back(std::reduce(choices.begin(), choices.end())));
    }
    return scores;
  });
  return sums;
}

TEST(Selection, EvolutionClimbsWhereRandomSearchDoesNot) {
  const auto bred = selected(20, {}, Method::kEvolution), drawn = selected(20, {}, Method::kRandom);
  EXPECT_EQ(bred.size() + drawn.size(), 800);
  EXPECT_GT(std::ranges::max(bred), std::ranges::max(drawn) + 5);
}

TEST(Selection, KeepsToTheBudgetAndEndsWithASmallSpace) {
  EXPECT_EQ(std::ranges::max(selected(20, {.max_flops = 45}, Method::kEvolution)), 25);
  for (const Method method : {Method::kRandom, Method::kEvolution})
    EXPECT_EQ(selected(2, {}, method).size(), 16);
}

class OnHardware : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(OnHardware);

TEST_P(OnHardware, TimingCoversEveryLayerAndLeavesTheGeneratorAlone) {
  const CellSpace space(
      {.supernet = {.space = {.nodes = 1, .ops = {Op::kSkipConnect, Op::kSepConv3x3}}},
       .network = {.channels = 2, .cells = 3},
       .height = 4,
       .width = 4});
  torch::manual_seed(0);
  const at::Tensor expected = torch::rand({3});
  torch::manual_seed(0);
  CostMeter meter(space, {.max_latency_ms = 1e6}, {3, 4, 4}, stopwatch_on(first_device()));
  EXPECT_TRUE(torch::rand({3}).equal(expected));
  for (const Layer& layer : space.layers({1, 2})) EXPECT_GT(meter.table().at(layer.name), 0);
}

TEST(Standings, AFinalistMustFitWhenItIsTimedWhole) {
  const Ladder space(3);
  CostMeter meter(space, {.max_latency_ms = 30}, {1}, squared_length);
  const auto pick_of = [&](const std::vector<Candidate>& candidates) {
    Standings standings(space, 2, 1);
    standings.enter(candidates, meter);
    return standings.ranked().at(0);
  };
  // Its layers promise 23 ms, but it takes 49.
  const Candidate slow{.choices = {1, 2, 1}, .genotype = {}, .score = 1};
  const Candidate pick = pick_of({slow, {.choices = {1, 0, 1}, .genotype = {}}});
  EXPECT_EQ(pick.genotype, "1,0,1");
  EXPECT_EQ(pick.latency_ms, 25);
  EXPECT_LE(pick_of({slow}).latency_ms, 30);
}

TEST(Standings, TheBetterHalfGoesOnAndRecordingAgainChangesNothing) {
  const Ladder space(2);
  Standings standings(space, 10, 5);
  CostMeter meter(space, {}, {1}, nullptr);
  std::vector<Candidate> candidates;
  for (int64_t i = 6; i >= 0; --i)
    candidates.push_back({.choices = {i / 4, i % 4}, .genotype = {}, .score = 1 - 0.1 * i});
  standings.enter(candidates, meter);
  ASSERT_EQ(standings.entrants(1), (std::vector<int64_t>{0, 1, 2, 3, 4}));
  for (int64_t i = 0; const double loss : {3.0, double{NAN}, 2.0, 4.0, 1.0})
    standings.record(i++, 1, loss, 0);
  for (int pass = 0; pass < 2; ++pass) {
    ASSERT_EQ(standings.entrants(2), (std::vector<int64_t>{0, 2, 4}));
    for (const int64_t i : {0, 2, 4}) standings.record(i, 2, 10.0 + i, 0);
  }
  EXPECT_EQ(standings.entrants(3), (std::vector<int64_t>{0, 2}));
  EXPECT_EQ(standings.entrants(9), standings.entrants(3));
  std::vector<std::string> order;
  for (const Candidate& each : standings.ranked()) order.push_back(each.genotype);
  EXPECT_THAT(order, ::testing::ElementsAre("0,0", "0,2", "1,0", "0,3", "0,1", "1,1", "1,2"));
}

}  // namespace
}  // namespace tutti::nas::internal
