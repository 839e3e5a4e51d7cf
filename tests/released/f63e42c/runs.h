#pragma once

#include <torch/nn.h>
#include <torch/optim.h>
#include <torch/serialize.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loss_scaler.h"
#include "tutti/train/optimizers.h"

// The runs whose checkpoints are in stored/kit. Each was saved after three steps.
namespace released {

namespace dp = tutti::dp;
namespace nn = torch::nn;
namespace optim = torch::optim;
namespace train = tutti::train;
using torch::Tensor;

// A user's optimizer, with an archive of its own making.
struct Signs : optim::Optimizer {
  explicit Signs(const std::vector<Tensor>& parameters)
      : Optimizer(parameters, std::make_unique<optim::SGDOptions>(0.1)) {}

  Tensor step(LossClosure /*closure*/) override {
    const torch::NoGradGuard no_grad;
    steps += 1;
    for (Tensor& each : param_groups()[0].params()) each -= 0.1 / steps * each.grad().sign();
    return {};
  }
  void save(torch::serialize::OutputArchive& archive) const override {
    archive.write("steps", steps);
  }
  void load(torch::serialize::InputArchive& archive) override { archive.read("steps", steps); }

  Tensor steps = torch::zeros({}, torch::kDouble);
};

inline std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& rule,
                                                        const std::vector<Tensor>& tensors) {
  const auto adam = optim::AdamOptions(0.1).amsgrad(true).weight_decay(0.01);
  const auto adamw = optim::AdamWOptions(0.1).betas({0.8, 0.9}).weight_decay(0.1);
  const auto sgd = optim::SGDOptions(0.1).momentum(0.9).dampening(0.1);
  if (rule == "adam") return std::make_unique<optim::Adam>(tensors, adam);
  if (rule == "adamw") return std::make_unique<optim::AdamW>(tensors, adamw);
  if (rule == "sgd") return std::make_unique<optim::SGD>(tensors, sgd);
  if (rule == "kit_adam") return std::make_unique<train::Adam>(tensors, adam);
  if (rule == "kit_adamw") return std::make_unique<train::AdamW>(tensors, adamw);
  if (rule == "kit_sgd") return std::make_unique<train::SGD>(tensors, sgd);
  if (rule == "rmsprop") {
    return std::make_unique<optim::RMSprop>(
        tensors, optim::RMSpropOptions(0.01).momentum(0.5).centered(true));
  }
  if (rule == "adagrad")
    return std::make_unique<optim::Adagrad>(tensors, optim::AdagradOptions(0.1).lr_decay(0.1));
  if (rule == "lbfgs") {
    // LibTorch cannot save it before its history is full.
    return std::make_unique<optim::LBFGS>(tensors,
                                          optim::LBFGSOptions(0.1).max_iter(5).history_size(2));
  }
  TORCH_CHECK(rule == "own", "no rule is called ", rule);
  return std::make_unique<Signs>(tensors);
}

// A name is a rule of make_optimizer, "tied" or "whole", and may start with "sharded_".
//   tied   uses one layer twice, under LibTorch's Adam.
//   whole  has that layer, two optimizers, two groups, parameters in another order than the
//          model's, a frozen one, a learnt tensor outside the model and a loss scaler.
class Run {
 public:
  Run(const std::string& name, const std::filesystem::path& folder, const std::string& devices,
      const dp::ProcessGroup& group = {})
      : sharded_(name.starts_with("sharded_")),
        rule_(name.substr(sharded_ ? 8 : 0)),
        group_(group),
        parallel([this] { return make_net(); }, tutti::device::select(devices), {.group = group}),
        scaler({.initial_scale = 4, .growth_interval = 2}, group),
        checkpoints(folder, group) {
    nn::Sequential& net = parallel.module();
    checkpoints.add("model", *net).add("seen", seen).require_same("batch size", "8");
    if (rule_ == "whole") {
      checkpoints.add("gain", gain.requires_grad_()).add("scaler", scaler);
      const std::vector<Tensor> first = net[0]->parameters(), norm = net[1]->parameters();
      const std::vector<Tensor> twice = net[3]->parameters();
      norm[1].requires_grad_(false);
      add("optimizer", {first[0], norm[0], norm[1], twice[0], twice[1]},
          [this, first, norm, twice](const std::vector<Tensor>& /*share*/) {
            std::vector<optim::OptimizerParamGroup> groups;
            groups.emplace_back(std::vector{twice[1], twice[0], twice[0], gain},
                                std::make_unique<optim::AdamWOptions>(0.1));
            groups.emplace_back(std::vector{norm[1], norm[0], first[0]},
                                std::make_unique<optim::AdamWOptions>(0.02));
            return std::make_unique<train::AdamW>(groups);
          });
      add("head", net[net->size() - 1]->parameters(),
          [](const std::vector<Tensor>& share) { return make_optimizer("sgd", share); });
    } else {
      add("optimizer", net->parameters(), [this](const std::vector<Tensor>& share) {
        return make_optimizer(rule_ == "tied" ? "adam" : rule_, share);
      });
    }
    if (rule_ == "own") return;
    scheduler_ = std::make_unique<optim::StepLR>(*optimizers[0], 2, 0.5);
    checkpoints.add("scheduler", *scheduler_);
  }

  // Returns the scaled loss. A plain run draws from LibTorch's generator.
  double step(int64_t number) {
    Tensor x = (torch::arange(24, torch::kDouble) * (number + 1)).square().sin().view({8, 3});
    if (!sharded_) x += torch::rand_like(x);
    const auto loss_fn = [scale = scaler.scale()](nn::Sequential& net, Tensor x, Tensor gain) {
      const Tensor error = net->forward(x) * gain - x.narrow(1, 0, 2);
      return dp::Loss{scale * error.square().sum(), x.size(0)};
    };
    const auto differentiate = [&]() -> Tensor {
      for (auto& optimizer : optimizers) optimizer->zero_grad();
      if (sharded_)
        return parallel.backward(loss_fn, x.chunk(group_.size())[group_.rank()], dp::shared(gain));
      Tensor loss = loss_fn(parallel.module(), x, gain).sum / 8;
      loss.backward();
      return loss;
    };
    const Tensor loss = rule_ == "lbfgs" ? optimizers[0]->step(differentiate) : differentiate();
    if (rule_ == "whole") {
      std::vector<Tensor> all = parallel.module()->parameters();
      all.push_back(gain);
      TORCH_CHECK(scaler.unscale(all));
    }
    if (rule_ != "lbfgs") {
      for (auto& optimizer : optimizers) optimizer->step();
    }
    if (scheduler_) scheduler_->step();
    seen += 8;
    return loss.item<double>();
  }

  // One number that depends on every parameter, buffer and added tensor.
  double digest() {
    std::vector<Tensor> all = parallel.module()->parameters();
    for (const Tensor& buffer : parallel.module()->buffers()) all.push_back(buffer);
    all.insert(all.end(), {gain, seen});
    for (Tensor& each : all) each = each.detach().flatten().to(torch::kDouble);
    const Tensor flat = torch::cat(all);
    return flat.dot(torch::arange(flat.numel(), torch::kDouble).cos()).item<double>();
  }

 private:
  nn::Sequential make_net() const {
    nn::Sequential net(nn::Linear(nn::LinearOptions(3, 4).bias(false)), nn::BatchNorm1d(4),
                       nn::Tanh());
    if (rule_ == "tied" || rule_ == "whole") {
      const nn::Linear twice(4, 4);
      net->push_back(twice);
      net->push_back(nn::Tanh());
      net->push_back(twice);
    }
    net->push_back(nn::Linear(4, 2));
    net->to(torch::kDouble);
    return net;
  }

  void add(const std::string& name, const std::vector<Tensor>& parameters,
           const dp::ShardedOptimizer::Factory& factory) {
    if (sharded_) {
      optimizers.push_back(std::make_unique<dp::ShardedOptimizer>(parallel, parameters, factory));
    } else {
      optimizers.push_back(factory(parameters));
    }
    checkpoints.add(name, *optimizers.back());
  }

  bool sharded_;
  std::string rule_;
  dp::ProcessGroup group_;
  std::unique_ptr<optim::StepLR> scheduler_;

 public:
  dp::DataParallel<nn::Sequential> parallel;
  Tensor gain = torch::ones({}, torch::kDouble);
  Tensor seen = torch::zeros({}, torch::kLong);
  std::vector<std::unique_ptr<optim::Optimizer>> optimizers;
  train::LossScaler scaler;
  train::Checkpoints checkpoints;
};

}  // namespace released
