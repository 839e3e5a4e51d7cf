#include <gtest/gtest.h>
#include <torch/torch.h>

#include <tuple>
#include <utility>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"

// The C++ blocks of docs/loops.md, and the last of the tutorial. Each runs on three replicas, and
// is compared with the plain program on one device. docs_test.sh checks that each is here.

namespace {

namespace dp = tutti::dp;
namespace nn = torch::nn;
namespace F = torch::nn::functional;
using nn::Sequential;
using torch::Tensor;

// The networks have a fixed seed, so a second call gives the plain program's copy.
Sequential make_network(int64_t outputs, uint64_t seed) {
  torch::manual_seed(seed);
  Sequential net(nn::Linear(8, 8), nn::BatchNorm1d(8), nn::Tanh(), nn::Linear(8, outputs));
  net->to(torch::kDouble);
  return net;
}
Sequential make_classifier() { return make_network(3, 1); }
Sequential make_generator() { return make_network(8, 2); }
Sequential make_discriminator() { return make_network(1, 3); }

// The same without BatchNorm, for batches that are cut into pieces.
Sequential make_linear_classifier() {
  torch::manual_seed(4);
  Sequential net(nn::Linear(8, 3));
  net->to(torch::kDouble);
  return net;
}

struct GanImpl : nn::Module {
  Sequential generator = register_module("generator", make_generator());
  Sequential discriminator = register_module("discriminator", make_discriminator());
};
TORCH_MODULE(Gan);

bool close(const Tensor& a, const Tensor& b) {
  return a.defined() == b.defined() && (!a.defined() || a.allclose(b, 1e-9, 1e-11));
}

// Compares the gradients and the buffers.
void expect_same(const nn::Module& actual, const nn::Module& expected) {
  for (const auto& each : expected.named_parameters())
    EXPECT_TRUE(close(actual.named_parameters()[each.key()].grad(), each->grad())) << each.key();
  for (const auto& each : expected.named_buffers())
    EXPECT_TRUE(close(actual.named_buffers()[each.key()], *each)) << each.key();
}

class Loops : public ::testing::Test {
 protected:
  void expect_as_plain(const Tensor& loss, const Tensor& expected) {
    expected.backward();
    EXPECT_TRUE(close(loss, expected));
    expect_same(*parallel.module(), *plain);
  }

  const tutti::device::Placement placement = tutti::device::select("3xcpu");
  dp::DataParallel<Sequential> parallel{make_classifier, placement};
  Sequential plain = make_classifier();
  const Tensor x = torch::randn({10, 8}, torch::kDouble);
  const Tensor noise = torch::randn({10, 8}, torch::kDouble);
  const Tensor labels = torch::tensor({0, 1, 2, 2, 1, 2, 1, 0, 0, 0});
};

TEST_F(Loops, ALossThatCouplesRows) {
  const auto dice = [](Sequential& net, Tensor x, Tensor y) {
    Tensor p = dp::all_gather(net->forward(x).sigmoid());
    Tensor target = dp::all_gather(y);
    Tensor loss = 1 - 2 * (p * target).sum() / (p + target).sum();
    return dp::from_mean(loss, x.size(0));
  };

  const Tensor y = torch::one_hot(labels, 3).to(torch::kDouble);
  const Tensor p = plain->forward(x).sigmoid();
  expect_as_plain(parallel.backward(dice, x, y), 1 - 2 * (p * y).sum() / (p + y).sum());
}

TEST_F(Loops, AStockLossWithWeightsAndAShardOfIgnoredRows) {
  const Tensor class_weights = torch::tensor({1.0, 2.0, 5.0}, torch::kDouble);

  Tensor loss = parallel.backward(
      [](Sequential& net, Tensor x, Tensor labels, Tensor weights) {
        const auto options = F::CrossEntropyFuncOptions().weight(weights).ignore_index(0);
        return dp::from_mean(F::cross_entropy(net->forward(x), labels, options),
                             dp::class_count(labels, options));
      },
      x, labels, dp::shared(class_weights));

  const auto options = F::CrossEntropyFuncOptions().weight(class_weights).ignore_index(0);
  expect_as_plain(loss, F::cross_entropy(plain->forward(x), labels, options));
}

TEST_F(Loops, TermsWithCountsOfTheirOwn) {
  const auto loss_fn = [](Sequential& net, Tensor x, Tensor labels) {
    Tensor logits = net->forward(x);
    Tensor rare = labels.eq(2);
    Tensor penalty = net->parameters()[0].square().sum();
    return dp::from_mean(F::cross_entropy(logits, labels), dp::class_count(labels)) +
           0.5 * dp::Loss{(logits.square().sum(1) * rare).sum(), rare.sum()} +
           0.01 * dp::Loss{penalty, 1};
  };

  const Tensor logits = plain->forward(x);
  expect_as_plain(parallel.backward(loss_fn, x, labels),
                  F::cross_entropy(logits, labels) +
                      0.5 * logits.square().sum(1).masked_select(labels.eq(2)).mean() +
                      0.01 * plain->parameters()[0].square().sum());
  EXPECT_THROW(parallel.accumulate().backward(loss_fn, x, labels), dp::ReplicaError);
}

TEST_F(Loops, APenaltyInAWindowOfMicroBatches) {
  const auto loss_fn = [](Sequential& net, Tensor x, Tensor labels) {
    const int64_t rows = labels.size(0);
    Tensor penalty = net->parameters()[0].square().sum();
    return dp::from_mean(F::cross_entropy(net->forward(x), labels) + 0.01 * penalty, rows);
  };

  parallel = dp::DataParallel(make_linear_classifier, placement, {.micro_batch_rows = 2});
  plain = make_linear_classifier();
  auto window = parallel.accumulate();
  window.backward(loss_fn, x.slice(0, 0, 7), labels.slice(0, 0, 7));
  window.backward(loss_fn, x.slice(0, 7), labels.slice(0, 7));
  expect_as_plain(window.finish(), F::cross_entropy(plain->forward(x), labels) +
                                       0.01 * plain->parameters()[0].square().sum());
}

TEST_F(Loops, Float16TakesTheUsualLossScale) {
  dp::DataParallel parallel(
      [] {
        Sequential net = make_linear_classifier();
        net->to(torch::kHalf);
        return net;
      },
      placement);
  const Tensor x = (this->x / 4).repeat({150, 1}).to(torch::kHalf);
  const Tensor labels = this->labels.repeat({150});

  const double scale = 65536;
  parallel.backward(
      [scale](Sequential& net, Tensor x, Tensor labels) {
        Tensor logits = net->forward(x).to(torch::kFloat);
        return scale * dp::from_mean(F::cross_entropy(logits, labels), labels.size(0));
      },
      x, labels);
  for (Tensor& parameter : parallel.module()->parameters()) parameter.mutable_grad() /= scale;

  plain = make_linear_classifier();
  F::cross_entropy(plain->forward(x.to(torch::kDouble)), labels).backward();
  for (size_t i = 0; i < plain->parameters().size(); ++i) {
    const Tensor gradient = parallel.module()->parameters()[i].grad().to(torch::kDouble);
    EXPECT_TRUE(gradient.allclose(plain->parameters()[i].grad(), 1e-2, 2e-3));
  }
}

TEST_F(Loops, ALearntTemperature) {
  Tensor temperature = torch::full({}, 0.5, torch::kDouble).requires_grad_();
  Tensor loss = parallel.backward(
      [](Sequential& net, Tensor x, Tensor labels, Tensor temperature) {
        Tensor logits = net->forward(x) / temperature;
        return dp::from_mean(F::cross_entropy(logits, labels), labels.size(0));
      },
      x, labels, dp::shared(temperature));

  const Tensor expected = temperature.detach().requires_grad_();
  expect_as_plain(loss, F::cross_entropy(plain->forward(x) / expected, labels));
  EXPECT_TRUE(close(temperature.grad(), expected.grad()));
}

TEST_F(Loops, MetricsOfATrainingStep) {
  const auto score = [](Sequential& net, Tensor x, Tensor labels) {
    Tensor logits = net->forward(x);
    return std::tuple(dp::from_mean(F::cross_entropy(logits, labels), labels.size(0)),
                      dp::sum(logits.argmax(1).eq(labels).sum()));
  };
  auto [loss, correct] = parallel.backward(score, x, labels);

  const Tensor logits = plain->forward(x);
  expect_as_plain(loss, F::cross_entropy(logits, labels));
  EXPECT_TRUE(correct.equal(logits.argmax(1).eq(labels).sum()));
}

TEST_F(Loops, Validation) {
  const dp::ProcessGroup group;

  const auto totals = [](Sequential& net, Tensor x, Tensor labels) {
    Tensor logits = net->forward(x);
    const auto options = F::CrossEntropyFuncOptions().reduction(torch::kSum);
    return std::pair(dp::sum(F::cross_entropy(logits, labels, options)),
                     dp::sum(logits.argmax(1).eq(labels).sum()));
  };

  parallel.module()->eval();
  const dp::Sampler sampler(x.size(0), {.batch_size = 4, .shuffle = false}, group);
  double loss_sum = 0;
  int64_t correct = 0;
  for (const auto& items : sampler.batches(0)) {
    const Tensor index = torch::tensor(items, torch::kLong);
    auto [loss, hits] =
        parallel.evaluate(totals, x.index_select(0, index), labels.index_select(0, index));
    loss_sum += loss.item<double>();
    correct += hits.item<int64_t>();
  }

  plain->eval();
  const Tensor logits = plain->forward(x);
  EXPECT_NEAR(loss_sum / 10, F::cross_entropy(logits, labels).item<double>(), 1e-12);
  EXPECT_EQ(correct, logits.argmax(1).eq(labels).sum().item<int64_t>());
}

TEST_F(Loops, TwoNetworksInOneModule) {
  dp::DataParallel parallel([] { return Gan(); }, placement);
  torch::optim::Adam optimizer(parallel.module()->discriminator->parameters(), 2e-4);

  optimizer.zero_grad();
  parallel.backward(
      [](Gan& gan, Tensor real, Tensor noise) {
        Tensor fake = gan->generator->forward(noise).detach();
        Tensor on_real = F::softplus(-gan->discriminator->forward(real));
        Tensor on_fake = F::softplus(gan->discriminator->forward(fake));
        return dp::Loss{(on_real + on_fake).sum(), real.size(0)};
      },
      x, noise);
  optimizer.step();

  Gan gan;
  const Tensor fake = gan->generator->forward(noise).detach();
  const Tensor on_real = F::softplus(-gan->discriminator->forward(x));
  (on_real + F::softplus(gan->discriminator->forward(fake))).mean().backward();
  expect_same(*parallel.module(), *gan);
  EXPECT_FALSE(parallel.module()->generator->parameters()[0].grad().defined());
}

TEST_F(Loops, OneWrapperCallsAFrozenOne) {
  const dp::ProcessGroup group;

  dp::DataParallel generator(make_generator, placement, {.group = group});
  dp::DataParallel discriminator(make_discriminator, placement, {.group = group});

  for (Tensor& parameter : discriminator.module()->parameters()) parameter.requires_grad_(false);
  generator.backward(
      [&](Sequential& net, Tensor noise) {
        Tensor scores = discriminator.forward(net->forward(noise));
        return dp::Loss{F::softplus(-scores).sum(), noise.size(0)};
      },
      noise);
  for (Tensor& parameter : discriminator.module()->parameters()) parameter.requires_grad_(true);

  Gan gan;
  for (Tensor& parameter : gan->discriminator->parameters()) parameter.requires_grad_(false);
  F::softplus(-gan->discriminator->forward(gan->generator->forward(noise))).mean().backward();
  expect_same(*generator.module(), *gan->generator);
  expect_same(*discriminator.module(), *gan->discriminator);
}

struct DeepImpl : nn::Module {
  DeepImpl() {
    register_module("first", blocks[0]);
    register_module("second", blocks[1]);
  }

  Tensor forward(Tensor x) {
    for (auto& block : blocks)
      x = dp::checkpoint([&block](Tensor h) { return block->forward(h); }, x);
    return x;
  }

  std::vector<Sequential> blocks = {make_generator(), make_classifier()};
};
TORCH_MODULE(Deep);

TEST_F(Loops, CheckpointedBlocks) {
  dp::DataParallel deep([] { return Deep(); }, placement);
  deep.backward(
      [](Deep& net, Tensor x) { return dp::Loss{net->forward(x).square().sum(), x.size(0)}; }, x);

  Deep net;
  (net->blocks[1]->forward(net->blocks[0]->forward(x)).square().sum() / 10).backward();
  expect_same(*deep.module(), *net);
}

}  // namespace
