// PPO steers points to the origin. Each rank runs its own environments, and the ranks together
// normalise the advantages and decide when to stop an update. The program trains with plain
// LibTorch and with Tutti, and compares. The argument is a device spec, `auto` by default.
//
//   ./bazelw run //examples:ppo -- 3xcpu
//   ./bazelw run //dp:launch -- --nproc=3 -- bazel-bin/examples/ppo cpu

#include <torch/torch.h>

#include <functional>
#include <vector>

#include "comparison.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kEnvironments = 11, kHorizon = 8, kEpochs = 8;
constexpr double kSpread = 0.5, kMostDivergence = 0.02;

// States [rows, 2] -> [rows, 3]: the mean action, and the state's value.
nn::Sequential make_net() {
  nn::Sequential net(nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 3));
  net->to(torch::kDouble);
  return net;
}

// A row for each step of each environment.
struct Rollout {
  Tensor states, actions, old_log_odds, returns, advantages;
};

Tensor log_odds(const Tensor& output, const Tensor& actions) {
  return -0.5 * ((actions - output.narrow(1, 0, 2)) / kSpread).square().sum(1);
}

// `noise` is [environments, 1 + kHorizon, 2]: each one's start, and then its exploration.
Rollout play(const std::function<Tensor(const Tensor&)>& policy, const Tensor& noise) {
  const torch::NoGradGuard no_grad;
  std::vector<Tensor> states, actions, outputs, returns;
  Tensor state = noise.select(1, 0);
  for (int64_t t = 0; t < kHorizon; ++t) {
    states.push_back(state);
    outputs.push_back(policy(state).cpu());
    actions.push_back(outputs[t].narrow(1, 0, 2) + kSpread * noise.select(1, t + 1));
    state = state + 0.2 * actions[t];
    returns.push_back(-state.square().sum(1));
  }
  for (int64_t t = kHorizon - 1; t > 0; --t) returns[t - 1] += 0.9 * returns[t];
  const Tensor output = torch::cat(outputs), action = torch::cat(actions),
               all = torch::cat(returns);
  return {torch::cat(states), action, log_odds(output, action), all, all - output.select(1, 2)};
}

// Each row's loss, and its estimate of the KL divergence from the old policy.
std::pair<Tensor, Tensor> terms(nn::Sequential& net, const Rollout& batch) {
  const Tensor output = net->forward(batch.states);
  const Tensor change = log_odds(output, batch.actions) - batch.old_log_odds, ratio = change.exp();
  const Tensor gain =
      torch::minimum(ratio * batch.advantages, ratio.clamp(0.8, 1.2) * batch.advantages);
  return {0.5 * (output.select(1, 2) - batch.returns).square() - gain, ratio - 1 - change};
}

// `differentiate` returns the loss and the divergence.
examples::Outcome learn(
    nn::Sequential& net, const std::function<Rollout(const Tensor&)>& collect,
    const std::function<std::tuple<Tensor, Tensor>(const Rollout&)>& differentiate) {
  torch::optim::Adam optimizer(net->parameters(), 3e-3);
  examples::Outcome outcome;
  for (int step = 0; step < 10; ++step) {
    const Rollout rollout = collect(torch::randn({kEnvironments, 1 + kHorizon, 2}, torch::kDouble));
    for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
      optimizer.zero_grad();
      const auto [loss, divergence] = differentiate(rollout);
      outcome.losses.insert(outcome.losses.end(), {loss, divergence});
      if (divergence.item<double>() > kMostDivergence) break;
      optimizer.step();
    }
  }
  outcome.add(*net);
  return outcome;
}

examples::Outcome train_plain() {
  torch::manual_seed(1);
  nn::Sequential net = make_net();
  const auto collect = [&](const Tensor& noise) {
    Rollout rollout = play([&](const Tensor& x) { return net->forward(x); }, noise);
    Tensor& advantages = rollout.advantages;
    advantages = (advantages - advantages.mean()) / advantages.std();
    return rollout;
  };
  return learn(net, collect, [&](const Rollout& rollout) {
    const auto [losses, divergences] = terms(net, rollout);
    losses.mean().backward();
    return std::tuple(losses.mean(), divergences.mean());
  });
}

examples::Outcome train_with_tutti(const char* devices, const dp::ProcessGroup& group) {
  torch::manual_seed(1);
  dp::DataParallel parallel(make_net, tutti::device::select(devices), {.group = group});
  const auto collect = [&](const Tensor& noise) {
    Rollout rollout =
        play([&](const Tensor& x) { return parallel.forward(x); }, examples::share(noise, group));
    const Tensor all = group.all_gather(rollout.advantages);
    rollout.advantages = (rollout.advantages - all.mean()) / all.std();
    return rollout;
  };
  // Both means cover all ranks, so all stop in the same epoch.
  const auto loss_fn = [](nn::Sequential& net, const Rollout& batch) {
    const auto [losses, divergences] = terms(net, batch);
    return std::tuple(dp::Loss{losses.sum(), losses.numel()},
                      dp::Loss{divergences.sum(), losses.numel()});
  };
  return learn(parallel.module(), collect,
               [&](const Rollout& rollout) { return parallel.backward(loss_fn, rollout); });
}

int main(int argc, char** argv) {
  const auto group = dp::ProcessGroup::from_environment();
  const auto plain = train_plain();
  const auto outcome = train_with_tutti(argc > 1 ? argv[1] : "auto", group);
  if (group.rank() == 0)
    std::cout << c10::str("Ran ", outcome.losses.size() / 2, " of ", 10 * kEpochs, " epochs\n");
  return examples::compare(plain, outcome, group, 1e-12);
}
