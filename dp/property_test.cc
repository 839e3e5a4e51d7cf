#include <torch/torch.h>

#include <cstdlib>
#include <map>
#include <random>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::noise;
using torch::Tensor;
namespace nn = torch::nn;

constexpr int64_t kWidth = 4;
constexpr int64_t kFrames = 3;

// A drawn stack of layers on [B, kWidth, kFrames].
struct Drawn : nn::Module {
  explicit Drawn(uint64_t seed) {
    std::mt19937 random(seed);
    torch::manual_seed(seed);
    const auto add = [&](auto layer) {
      register_module(std::to_string(children().size()), layer);
      if (random() % 6 == 0) {
        for (auto& parameter : layer->parameters()) parameter.requires_grad_(false);
      }
      return layer;
    };
    const auto use = [&](auto layer) {
      layers.emplace_back([layer](const Tensor& x) mutable { return layer(x); });
    };
    gain = register_parameter("gain", torch::ones({kFrames}));
    for (size_t depth = 1 + random() % 5; depth > 0; --depth) {
      switch (random() % 9) {
        case 0:
          use(add(nn::Linear(kFrames, kFrames)));
          break;
        case 1:
          use(add(nn::Conv1d(nn::Conv1dOptions(kWidth, kWidth, 3).padding(1).groups(2))));
          break;
        case 2:
          use(add(nn::BatchNorm1d(nn::BatchNormOptions(kWidth).affine(random() % 2 == 0))));
          break;
        case 3:
          use(add(nn::LayerNorm(nn::LayerNormOptions({kFrames}))));
          break;
        case 4:
          use(add(nn::GroupNorm(2, kWidth)));
          break;
        case 5:
          add(nn::Linear(2, 2));
          break;
        case 6:
          if (!layers.empty()) layers.push_back(layers[random() % layers.size()]);
          break;
        case 7:
          layers.emplace_back(
              [gru = add(nn::GRU(nn::GRUOptions(kFrames, kFrames).batch_first(true)))](
                  const Tensor& x) mutable {
                gru->train();  // cuDNN has no backward in eval mode.
                return std::get<0>(gru(x));
              });
          break;
        default:
          layers.emplace_back(
              [](const Tensor& x) { return x.matmul(x.transpose(1, 2)).softmax(2).matmul(x); });
      }
    }
    to(torch::kDouble);
  }

  std::vector<std::function<Tensor(const Tensor&)>> layers;
  Tensor gain;
};

struct Input {
  Tensor x;
  std::optional<Tensor> offset;
  std::map<std::string, std::vector<Tensor>> terms;
};

using Net = std::shared_ptr<Drawn>;

std::tuple<Loss, Tensor> run(Net& net, const Input& input, const std::pair<Tensor, Tensor>& others,
                             const std::vector<double>& weights) {
  const auto& [time_major, table] = others;
  auto y = input.x * table + time_major.permute({1, 2, 0});
  if (input.offset) y = y + *input.offset;
  for (const auto& [name, terms] : input.terms) {
    for (const auto& term : terms) y = y + term * static_cast<double>(name.size());
  }
  for (auto& layer : net->layers) y = y + layer(y).tanh();
  y = y * net->gain;
  const auto weight = torch::tensor(weights, torch::kDouble).to(y.device());
  return {Loss{(y.square().sum(2).sum(1) * weight).sum(), weight.sum()}, y};
}

class Property : public testing::OnDevices {
 protected:
  static void check(uint64_t seed) {
    std::mt19937 random(seed);
    const auto rows = static_cast<int64_t>(random() % 34);
    auto placement = place(1 + static_cast<int>(random() % 8));
    for (auto& device : placement.devices) {
      if (random() % 5 == 0) device = placement.devices[random() % placement.devices.size()];
    }
    const auto make = [=] { return std::make_shared<Drawn>(seed); };
    DataParallel parallel(make, placement, {.bucket_bytes = 1 << (random() % 12)});
    auto reference = make();
    const bool training = random() % 4 != 0;
    parallel.module()->train(training);
    reference->train(training);

    const auto batch = [&] { return noise({rows, kWidth, kFrames}); };
    Input input{batch().requires_grad_(), {}, {}};
    if (random() % 2 == 0) input.offset = batch();
    for (size_t i = random() % 4; i > 0; --i)
      input.terms[std::string(1 + random() % 2, 'k')].push_back(batch());
    const auto time_major = batch().permute({2, 0, 1});
    const auto table = noise({kWidth, kFrames}).requires_grad_();
    std::vector<double> weights(rows);
    for (int64_t row = 0; row < rows; ++row)
      weights[row] = static_cast<double>(random() % 3 + (row == rows / 2 ? 1 : 0));
    std::vector<int64_t> sizes(placement.devices.size());
    for (int64_t row = 0; row < rows; ++row) ++sizes[random() % sizes.size()];
    const auto split =
        std::array{Split(), Split::sizes(sizes), Split::by_cost(weights)}[random() % 3];

    const std::pair others(along(1, time_major), shared(table));
    Tensor loss;
    Tensor y;
    if (const auto way = random() % 3; way == 0) {
      std::tie(loss, y) = parallel.backward(split, run, input, others, per_sample(weights));
    } else if (way == 1) {
      auto window = parallel.accumulate();
      y = std::get<1>(window.backward(split, run, input, others, per_sample(weights)));
      loss = window.finish();
    } else {
      std::tie(loss, y) = parallel.apply(split, run, input, others, per_sample(weights));
      if (rows > 0) loss.backward();
    }
    const auto x_gradient = std::exchange(input.x.mutable_grad(), {});
    const auto table_gradient = std::exchange(table.mutable_grad(), {});

    const auto [sums, expected] = run(reference, input, {time_major, table}, weights);
    const auto mean = (sums.sum / sums.count.tensor()).nan_to_num();
    if (rows > 0) mean.backward();
    EXPECT_TRUE(close(y, expected));
    EXPECT_TRUE(close(loss, mean));
    EXPECT_TRUE(close(x_gradient, input.x.grad()));
    EXPECT_TRUE(close(table_gradient, table.grad()));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
    EXPECT_TRUE(testing::same_buffers(*parallel.module(), *reference));
  }
};
TUTTI_ON_ALL_DEVICES(Property);

TEST_P(Property, AnyModelBatchAndReplicaCountGivesOneAnswer) {
  const char* setting = std::getenv("TUTTI_PROPERTY_CASES");
  const uint64_t cases = setting ? std::stoull(setting) : 200;
  // Each kind of hardware gets cases of its own.
  const uint64_t first = static_cast<uint64_t>(GetParam()) * 1000000;
  for (uint64_t seed = first; seed < first + cases && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    check(seed);
  }
}

}  // namespace
}  // namespace tutti::dp
