#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <torch/library.h>
#include <torch/torch.h>

#include <atomic>
#include <cmath>
#include <functional>
#include <future>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/device/to_device.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/autocast.h"
#include "tutti/train/internal/batches.h"
#include "tutti/train/loader.h"
#include "tutti/train/loss_scaler.h"

namespace tutti::train {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using testing::says;

class PartsOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(PartsOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(PartsOn, AutocastNestsAndEnds) {
  const at::Tensor x = torch::ones({2, 2}, first_device());
  {
    const Autocast half(first_device().type(), at::kHalf);
    {
      const Autocast off(first_device().type(), at::kFloat);
      EXPECT_EQ(x.mm(x).scalar_type(), at::kFloat);
    }
    EXPECT_EQ(x.mm(x).scalar_type(), at::kHalf);
  }
  EXPECT_THROW(const Autocast bad(first_device().type(), at::kInt), std::invalid_argument);
  EXPECT_EQ(x.mm(x).scalar_type(), at::kFloat);
}

TEST_P(PartsOn, TheScaleSavesAGradientThatFloat16WouldLose) {
  dp::DataParallel parallel([] { return torch::nn::Linear(1, 1); }, place(2));
  const auto gradient_with = [&](LossScaler scaler) {
    parallel.module()->zero_grad();
    parallel.backward(
        [&](torch::nn::Linear& net, const at::Tensor& x) {
          const Autocast autocast(x.device().type(), at::kHalf);
          return scaler.scale() * dp::Loss{net(x).to(at::kFloat).sum() * 0x1p-28, x.size(0)};
        },
        torch::ones({4, 1}));
    EXPECT_TRUE(scaler.unscale(parallel.module()->parameters()));
    return parallel.module()->bias.grad().item<double>();
  };
  EXPECT_EQ(gradient_with(LossScaler({.initial_scale = 1})), 0);
  EXPECT_EQ(gradient_with(LossScaler()), 0x1p-28);
}

TEST_P(PartsOn, TheScaleFallsOnOverflowAndGrowsAfterGoodSteps) {
  const at::Tensor tied = torch::ones(2, first_device()).requires_grad_();
  LossScaler scaler({.initial_scale = 8, .growth_interval = 2});
  std::vector<double> scales;
  for (const float value : {3.0F, INFINITY, 3.0F, NAN, 3.0F, 3.0F, 3.0F}) {
    tied.mutable_grad() = torch::full_like(tied, value * scaler.scale());
    EXPECT_EQ(scaler.unscale({tied, tied}), value == 3);
    EXPECT_EQ(tied.grad().eq(3).all().item<bool>(), value == 3);
    scales.push_back(scaler.scale());
  }
  EXPECT_THAT(scales, ElementsAre(8, 4, 4, 2, 2, 4, 4));
  EXPECT_THAT(error_of([] { LossScaler({.initial_scale = 0}); }), says("initial_scale"));
}

TEST_P(PartsOn, BFloat16GradientsAreUnscaledAndFloat16OnesRefused) {
  const at::Tensor weight = torch::ones(2, at::device(first_device()).dtype(at::kBFloat16));
  LossScaler scaler;
  for (const float value : {0x1p-30F, NAN, -INFINITY}) {
    weight.mutable_grad() = torch::ones_like(weight);
    weight.grad()[1] = value * scaler.scale();
    EXPECT_EQ(scaler.unscale({weight}), std::isfinite(value));
    EXPECT_EQ(weight.grad()[1].item<float>() == 0x1p-30F, std::isfinite(value));
  }
  const at::Tensor half = weight.to(at::kHalf);
  half.mutable_grad() = torch::ones_like(half);
  EXPECT_THAT(error_of([&] { std::ignore = scaler.unscale({half}); }), says("weights in float32"));
}

TEST_P(PartsOn, AGradientIsNeverUnscaledTwice) {
  dp::DataParallel parallel([] { return torch::nn::Linear(1, 1); }, place(2));
  const std::vector<at::Tensor> parameters = parallel.module()->parameters();
  torch::optim::SGD optimizer(parameters, 0.1);
  LossScaler scaler;
  const auto backward = [&] {
    parallel.backward(
        [&](torch::nn::Linear& net, const at::Tensor& x) {
          return scaler.scale() * dp::Loss{net(x).sum(), x.size(0)};
        },
        torch::ones({4, 1}));
  };
  const auto unscale = [&] { return error_of([&] { EXPECT_TRUE(scaler.unscale(parameters)); }); };
  const std::vector<std::function<void()>> ways_to_clear = {
      [&] { optimizer.zero_grad(); }, [&] { optimizer.zero_grad(/*set_to_none=*/false); },
      [&] { parallel.module()->zero_grad(/*set_to_none=*/false); },
      [&] {
        optimizer.step();
        for (const at::Tensor& parameter : parameters) parameter.grad().zero_();
      }};
  for (const auto& clear : ways_to_clear) {
    clear();
    backward();
    EXPECT_EQ(unscale(), "no exception");
    EXPECT_THAT(unscale(), says("twice"));
    EXPECT_EQ(parallel.module()->bias.grad().item<float>(), 1);
    backward();
    EXPECT_THAT(unscale(), says("twice", "after the last backward pass"));
  }
}

TEST(LossScaler, NeverDividesASparseOrAWaitingGradientTwice) {
  dp::DataParallel parallel(
      [] { return torch::nn::Embedding(torch::nn::EmbeddingOptions(9, 2).sparse(true)); },
      device::select("2xcpu"));
  LossScaler scaler, other;
  const auto after_a_batch = [&] {
    parallel.backward([](torch::nn::Embedding& net,
                         const at::Tensor& ids) { return dp::Loss{net(ids).sum(), ids.size(0)}; },
                      torch::tensor({1, 1, 4}));
    return error_of([&] { EXPECT_TRUE(scaler.unscale(parallel.module()->parameters())); });
  };
  EXPECT_EQ(after_a_batch(), "no exception");
  EXPECT_THAT(after_a_batch(), says("twice"));

  const at::Tensor a = torch::ones(1), b = torch::ones(1);
  for (const at::Tensor& weight : {a, b}) weight.mutable_grad() = torch::full(1, scaler.scale());
  EXPECT_TRUE(scaler.unscale({a, b}));
  EXPECT_TRUE(other.unscale({b}));
  torch::optim::SGD({a}, 0.1).step();
  EXPECT_THAT(error_of([&] { std::ignore = scaler.unscale({b}); }), says("twice"));
  // As in a GAN, where only one network's gradients are cleared and used.
  a.mutable_grad() = torch::full(1, scaler.scale());
  EXPECT_TRUE(scaler.unscale({a, b}));
  for (const at::Tensor& weight : {a, b}) EXPECT_EQ(weight.grad().item<float>(), 1);
}

// One batch overflows in the forward pass, and one only in the backward pass.
TEST_P(PartsOn, ASkippedStepLeavesNoTraceInTheBuffers) {
  namespace nn = torch::nn;
  for (const int replicas : {0, 1, 3}) {
    const auto run = [&](bool with_bad_steps) {
      torch::manual_seed(0);
      dp::DataParallel parallel(
          [] { return nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Linear(4, 1)); },
          place(std::max(replicas, 1)));
      nn::Sequential net = parallel.module();
      torch::optim::SGD optimizer(net->parameters(), 0.01);
      LossScaler scaler({.initial_scale = 1, .backoff_factor = 1});
      const at::Tensor x = torch::randn({6, 3}).to(first_device());
      const auto step = [&](double input_factor, double loss_factor) {
        const auto loss = [&](nn::Sequential& own, const at::Tensor& rows) {
          const Autocast autocast(rows.device().type(), at::kHalf);
          return loss_factor *
                 dp::Loss{own->forward(rows).to(at::kFloat).square().sum(), rows.size(0)};
        };
        optimizer.zero_grad();
        {
          // As for pseudo-labels.
          const torch::NoGradGuard no_grad;
          if (replicas > 0) parallel.evaluate(loss, input_factor * x);
          if (replicas == 0) loss(net, input_factor * x);
        }
        for (const double factor : {input_factor, 2.0}) {
          if (replicas > 0) parallel.backward(loss, factor * x);
          if (replicas == 0) loss(net, factor * x).sum.backward();
        }
        const bool good = scaler.unscale(net->parameters());
        if (good) optimizer.step();
        return good;
      };
      for (int round = 0; round < 2; ++round) {
        EXPECT_FALSE(with_bad_steps && (step(1e6, 1) || step(3, 1e12)));
        EXPECT_TRUE(step(1, 1));
      }
      return net;
    };
    const nn::Sequential bumpy = run(true), smooth = run(false);
    EXPECT_TRUE(testing::same_parameters(*bumpy, *smooth, 0));
    // Without a wrapper, nothing sees the layer's counter.
    for (size_t i = 0; i < (replicas == 0 ? 2 : 3); ++i)
      EXPECT_TRUE(bumpy->buffers()[i].equal(smooth->buffers()[i])) << replicas << ", " << i;
  }
}

TEST_P(PartsOn, BatchesArePinnedOnlyForAnAccelerator) {
  Prefetcher batches(1, [](int64_t) { return std::tuple(torch::ones(3), 7); },
                     {.pin_for = first_device()});
  const auto [x, number] = batches.next();
  EXPECT_TRUE(x.equal(torch::ones(3)));
  EXPECT_EQ(x.is_pinned(), !first_device().is_cpu());
  EXPECT_EQ(number, 7);
  EXPECT_THROW(batches.next(), std::out_of_range);
}

class PinnedOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(PinnedOn, testing::Hardware::kSim, testing::Hardware::kCuda);

TEST_P(PinnedOn, APinnedBatchGoesToTheDeviceInOneCopyAndMayThenBeOverwritten) {
  const torch::Tensor pinned = torch::ones(3).pin_memory();
  static int staged = 0;
  const auto watch =
      at::addThreadLocalCallback(at::RecordFunctionCallback([](const at::RecordFunction& op) {
        if (std::string_view(op.name()) == "aten::empty_like") ++staged;
        return std::unique_ptr<at::ObserverContext>();
      }));
  const torch::Tensor moved = device::to_device(pinned, first_device());
  at::removeCallback(watch);
  pinned.zero_();
  EXPECT_EQ(staged, 0);
  EXPECT_TRUE(moved.cpu().equal(torch::ones(3)));
}

TEST(Prefetcher, KeepsTheOrderAndStaysOnlyAFewAhead) {
  std::promise<void> second_made;
  std::atomic<int> made = 0;
  {
    Prefetcher batches(1000,
                       [&](int64_t number) {
                         if (number == 0) second_made.get_future().wait();
                         if (number == 2) second_made.set_value();
                         ++made;
                         return number;
                       },
                       {.threads = 2});
    for (int64_t number = 0; number < 5; ++number) EXPECT_EQ(batches.next(), number);
  }
  EXPECT_LE(made, 5 + 3);
}

struct Item {
  at::Tensor number;
  std::vector<at::Tensor> noise;
};

TEST(Loader, GivesTheSamplersBatchesWhateverTheThreadsAndTheStart) {
  const dp::Sampler sampler(11, {.batch_size = 3});
  const auto load = [&](int64_t epoch, const LoaderOptions& options) {
    const auto read = [](int64_t item) { return Item{torch::tensor(item), {torch::rand({2})}}; };
    const at::Tensor by_item = torch::zeros({11, 2});
    int64_t next = options.first_batch;
    for (const Item& batch : load_batches(sampler, epoch, read, options)) {
      EXPECT_TRUE(batch.number.equal(torch::tensor(sampler.batches(epoch)[next++])));
      by_item.index_copy_(0, batch.number, batch.noise[0]);
    }
    EXPECT_EQ(next, 4);
    return by_item;
  };
  const at::Tensor noise = load(1, {.threads = 1}), rest = load(1, {.first_batch = 2});
  EXPECT_TRUE(load(1, {.threads = 5}).equal(noise));
  EXPECT_EQ(rest.eq(noise).sum().item<int>(), 5 * 2);
  EXPECT_TRUE(load(2, {}).ne(noise).all().item<bool>());
  EXPECT_TRUE(load(1, {.seed = 1}).ne(noise).all().item<bool>());
  load(1, {.first_batch = 4});
  EXPECT_THAT(error_of([&] { load(1, {.first_batch = 5}); }), says("first_batch is 5"));
}

TEST(Loader, DrawsAreRepeatableAndLeaveTheDefaultGeneratorAlone) {
  const dp::Sampler sampler(6, {.batch_size = 2, .shuffle = false});
  const auto read = [](int64_t /*item*/) {
    const at::Tensor ones = torch::ones(9);
    return torch::cat({torch::randn(9), torch::randperm(9), torch::randint(99, {9}),
                       torch::rand_like(ones), torch::dropout(ones, 0.5, true),
                       torch::multinomial(ones, 9), torch::poisson(ones)});
  };
  const auto mix = [](const std::vector<at::Tensor>& items) {
    return torch::cat({torch::rand(1), items[0], items[1]});
  };
  const auto load = [&](int64_t epoch, int threads) {
    std::vector<at::Tensor> all;
    for (const at::Tensor& batch : load_batches(sampler, epoch, read, mix, {.threads = threads}))
      all.push_back(batch);
    return torch::stack(all);
  };
  const at::Tensor before = at::detail::getDefaultCPUGenerator().get_state(), first = load(0, 1);
  EXPECT_TRUE(load(0, 3).equal(first));
  EXPECT_TRUE(at::detail::getDefaultCPUGenerator().get_state().equal(before));
  EXPECT_NE(first[0][0].item<float>(), first[1][0].item<float>());
  EXPECT_NE(first[0][0].item<float>(), load(1, 1)[0][0].item<float>());
}

// Stored runs resume exactly only while this holds.
TEST(Loader, AnItemDrawsWhatTheDefaultGeneratorWouldWithItsSeed) {
  namespace nn = torch::nn;
  const auto read = [](int64_t /*item*/) {
    const at::Tensor ones = torch::ones(20);
    return torch::cat({torch::randn(20), torch::randperm(9), torch::randint_like(ones, 99),
                       torch::dropout(ones, 0.5, true), torch::alpha_dropout(ones, 0.5, true),
                       torch::rrelu(-ones, 0.1, 0.9, true), at::normal(ones, ones),
                       torch::bernoulli(ones / 2), ones.clone().exponential_(),
                       torch::multinomial(ones, 9), torch::binomial(9 * ones, ones / 2),
                       nn::functional::gumbel_softmax(ones), nn::Linear(20, 2)(ones).detach()});
  };
  const dp::Sampler sampler(2, {.batch_size = 2, .shuffle = false});
  const at::Tensor batch = load_batches(sampler, 4, read, {.seed = 7}).next();
  for (const int64_t item : {0, 1}) {
    torch::manual_seed(internal::item_seed(7, 4, item));
    EXPECT_TRUE(batch[item].equal(read(item)));
  }
}

// The fused dropout of an accelerator takes no generator.
TEST_P(PartsOn, ALoadersDrawsOnTheDeviceAreRepeatable) {
  const auto read = [&](int64_t /*item*/) {
    const at::Tensor noise = torch::rand(64, first_device());
    return std::get<0>(at::native_dropout(noise, 0.5, true)).cpu();
  };
  const dp::Sampler sampler(2, {.batch_size = 2});
  const at::Tensor first = load_batches(sampler, 0, read).next();
  EXPECT_TRUE(load_batches(sampler, 0, read).next().equal(first));
  EXPECT_FALSE(first[0].equal(first[1]));
}

TEST(Prefetcher, RefusesADrawWithoutAGenerator) {
  const auto draw = [] { return torch::rand(3, at::detail::createCPUGenerator(5)); };
  Prefetcher batches(2, [&](int64_t number) {
    if (number == 1) return draw();
    EXPECT_THROW(torch::rand(3), std::logic_error);
    return torch::rand(3);
  });
  EXPECT_THAT(error_of([&] { batches.next(); }), says("default generator", "at::Generator"));
  EXPECT_TRUE(batches.next().equal(draw()));
}

TEST(Loader, AnErrorNamesTheItemAndTheNextBatchWorks) {
  const dp::Sampler sampler(8, {.batch_size = 2, .shuffle = false});
  const auto read = [](int64_t item) {
    if (item == 1) throw std::runtime_error("bad picture");
    return torch::ones(item == 3 ? 2 : 1);
  };
  auto stacked = load_batches(sampler, 0, read);
  EXPECT_THAT(error_of([&] { stacked.next(); }), says("item 1: bad picture"));
  EXPECT_THAT(error_of([&] { stacked.next(); }), says("item 3", "[2]", "item 2", "collate"));
  EXPECT_THAT(stacked.next().sizes(), ElementsAre(2, 1));

  const auto join = [](const std::vector<at::Tensor>& items) { return torch::cat(items).view(3); };
  auto joined = load_batches(sampler, 0, read, join, {.first_batch = 1});
  EXPECT_EQ(joined.next().numel(), 3);
  EXPECT_THAT(error_of([&] { joined.next(); }), says("collate the items 4, 5"));

  auto labelled =
      load_batches(sampler, 0, [](int64_t item) { return std::pair(torch::ones(1), item); });
  EXPECT_THAT(error_of([&] { labelled.next(); }), says("item[1], a plain number"));
}

// tests/taken_keys_test.cc has the libraries that come before Tutti.
TEST(DispatchKeys, ALaterLibraryCannotTakeOneUnnoticed) {
  using c10::DispatchKey;
  const auto rival = [](const char* name_space, DispatchKey key) {
    return torch::Library(torch::Library::IMPL, name_space, key, "rival.cc", 1);
  };
  device::select("sim:0");
  for (const auto& [key, use] : {std::pair(DispatchKey::DeferredInit, "random operators"),
                                 {DispatchKey::TESTING_ONLY_GenericWrapper, "shard_gradients"},
                                 {DispatchKey::PrivateUse1, "simulated devices"}}) {
    torch::Library library = rival("_", key);
    EXPECT_THAT(error_of([&] { library.fallback(torch::CppFunction::makeFallthrough()); }),
                says("Tutti needs", c10::toString(key), use));
  }
  const auto wrap = [] {
    dp::DataParallel([] { return torch::nn::Linear(1, 1); }, device::select("cpu"));
  };
  const auto load = [] { Prefetcher(1, [](int64_t number) { return number; }); };
  const auto scale = [] { LossScaler(); };
  for (const auto& [key, op, use] : {std::tuple(DispatchKey::DeferredInit, "batch_norm", +wrap),
                                     {DispatchKey::DeferredInit, "uniform_", +wrap},
                                     {DispatchKey::DeferredInit, "uniform_", +load},
                                     {DispatchKey::AutocastCPU, "batch_norm", +scale}}) {
    torch::Library library = rival("aten", key);
    library.impl(op, torch::CppFunction::makeFallthrough());
    EXPECT_THAT(error_of(use), says(c10::toString(key), op, "rival.cc:1"));
    library.reset();
    EXPECT_NO_THROW(use());
  }
}

}  // namespace
}  // namespace tutti::train
