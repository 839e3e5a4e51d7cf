// Contrastive learning with a learnt temperature. Each query must pick its own key from the keys of
// the whole batch, whichever replica or rank holds them. The program trains with plain LibTorch and
// with Tutti, and compares. The argument is a device spec, `auto` by default.
//
//   ./bazelw run //examples:contrastive -- 2xcpu
//   ./bazelw run //dp:launch -- --nproc=3 -- bazel-bin/examples/contrastive cpu

#include <torch/torch.h>

#include <iostream>
#include <tuple>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/examples/comparison.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
namespace F = torch::nn::functional;
using examples::share;
using torch::Tensor;

// Signals [rows, 2, 8] -> embeddings [rows, 8].
nn::Sequential make_encoder() {
  nn::Sequential net(nn::Conv1d(nn::Conv1dOptions(2, 4, 3).bias(false)), nn::BatchNorm1d(4),
                     nn::ReLU(), nn::Flatten(), nn::Linear(24, 8));
  net->to(torch::kDouble);
  return net;
}

Tensor make_log_temperature(torch::Device device) {
  return torch::full({}, -1.0, torch::dtype(torch::kDouble).device(device).requires_grad(true));
}

struct Batch {
  // Two noisy views of each signal. `targets` [rows] is the row of each query's key in the whole
  // batch. It is split with the queries, so a replica need not know where its shard starts.
  Tensor queries, keys, targets;
};

Batch draw_batch(int64_t rows) {
  const Tensor signals = torch::randn({rows, 2, 8}, torch::kDouble);
  return {.queries = signals + 0.5 * torch::randn_like(signals),
          .keys = signals + 0.5 * torch::randn_like(signals),
          .targets = torch::arange(rows)};
}

// Embeddings [queries, 8] and [keys, 8] -> logits [queries, keys].
Tensor similarities(Tensor queries, Tensor keys, Tensor log_temperature) {
  return F::normalize(queries).matmul(F::normalize(keys).t()) / log_temperature.exp();
}

examples::Outcome train_plain(const std::vector<Batch>& batches, const Batch& held_out) {
  torch::manual_seed(1);
  nn::Sequential net = make_encoder();
  const Tensor log_temperature = make_log_temperature(torch::kCPU);
  std::vector<Tensor> weights = net->parameters();
  weights.push_back(log_temperature);
  torch::optim::Adam optimizer(weights, 1e-2);

  const auto logits_of = [&](const Batch& batch) {
    const Tensor queries = net->forward(batch.queries), keys = net->forward(batch.keys);
    return similarities(queries, keys, log_temperature);
  };

  examples::Outcome outcome;
  for (const Batch& batch : batches) {
    optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(logits_of(batch), batch.targets);
    loss.backward();
    optimizer.step();
    outcome.losses.push_back(loss);
  }

  net->eval();
  const torch::NoGradGuard no_grad;
  const Tensor logits = logits_of(held_out);
  outcome.losses.push_back(F::cross_entropy(logits, held_out.targets));
  outcome.losses.push_back((logits.argmax(1) == held_out.targets).sum());
  outcome.add(*net);
  outcome.weights.push_back(log_temperature);
  return outcome;
}

// A shard's loss, and how many of its queries picked the right key.
auto score(nn::Sequential& net, Tensor queries, Tensor keys, Tensor targets,
           Tensor log_temperature) {
  queries = net->forward(queries);
  // Gradients flow back through all_gather to the replica that computed each key.
  keys = dp::all_gather(net->forward(keys));
  const Tensor logits = similarities(queries, keys, log_temperature);
  return std::tuple(dp::from_mean(F::cross_entropy(logits, targets), targets.size(0)),
                    dp::sum((logits.argmax(1) == targets).sum()));
}

examples::Outcome train_with_tutti(const std::vector<Batch>& batches, const Batch& held_out,
                                   const tutti::device::Placement& placement,
                                   const dp::ProcessGroup& group) {
  torch::manual_seed(1);
  dp::DataParallel parallel(make_encoder, placement, {.group = group});
  // It is not part of the model, so each call passes it with dp::shared. Every replica then gets a
  // copy, and its gradient is summed over the replicas and ranks.
  const Tensor log_temperature = make_log_temperature(parallel.devices()[0]);
  std::vector<Tensor> weights = parallel.module()->parameters();
  weights.push_back(log_temperature);
  torch::optim::Adam optimizer(weights, 1e-2);

  examples::Outcome outcome;
  for (const auto& [queries, keys, targets] : batches) {
    optimizer.zero_grad();
    const auto [loss, correct] =
        parallel.backward(score, share(queries, group), share(keys, group), share(targets, group),
                          dp::shared(log_temperature));
    optimizer.step();
    outcome.losses.push_back(loss);
  }

  // Every rank scores its share, and gets the loss and the sum of all ranks.
  parallel.module()->eval();
  const auto& [queries, keys, targets] = held_out;
  const auto [loss, correct] =
      parallel.evaluate(score, share(queries, group), share(keys, group), share(targets, group),
                        dp::shared(log_temperature));
  if (group.rank() == 0)
    std::cout << "Accuracy: " << correct.item<int64_t>() << " of " << targets.size(0) << '\n';
  outcome.losses.insert(outcome.losses.end(), {loss, correct});
  outcome.add(*parallel.module());
  outcome.weights.push_back(log_temperature);
  return outcome;
}

int main(int argc, char** argv) {
  const auto group = dp::ProcessGroup::from_environment();
  const auto placement = tutti::device::select(argc > 1 ? argv[1] : "auto");

  // Every rank draws the whole batch, so the numbers do not depend on how it is split.
  torch::manual_seed(0);
  std::vector<Batch> batches;
  for (const int64_t rows : examples::kBatchSizes) batches.push_back(draw_batch(rows));
  const Batch held_out = draw_batch(20);

  const auto plain = train_plain(batches, held_out);
  return examples::compare(plain, train_with_tutti(batches, held_out, placement, group), group);
}
