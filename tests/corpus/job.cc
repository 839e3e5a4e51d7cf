#include "tutti/tests/corpus/job.h"

#include <ATen/CPUGeneratorImpl.h>

#include "tutti/train/autocast.h"

namespace tutti::corpus {
namespace {

at::ScalarType stored_type(const Conditions& conditions) {
  return conditions.precision == Precision::kBFloat16 ? at::kBFloat16 : at::kFloat;
}

dp::DataParallel<Net> wrap(const Settings& settings, const Conditions& conditions, bool self_check,
                           int seed) {
  torch::manual_seed(seed);
  const auto factory = [parts = settings.parts, type = stored_type(conditions)] {
    return Net(parts, type);
  };
  return dp::DataParallel<Net>(
      factory, conditions.placement,
      {.batch_norm = settings.statistics,
       .micro_batch_rows = settings.micro_batch_rows,
       .group = conditions.group,
       .same_batch_on_all_ranks = settings.same_batch && conditions.group.size() > 1,
       .self_check = self_check});
}

// From 12 to 48, and then rounded up as the program needs.
int64_t batch_rows(const Settings& settings, const Conditions& conditions) {
  const int64_t rows = 12 + (7 + 23 * conditions.seed) % 37;
  if (settings.multiple == 1) return rows;
  const auto replicas = static_cast<int64_t>(conditions.placement.devices.size());
  const int64_t unit = settings.multiple * replicas * conditions.group.size();
  return (rows + unit - 1) / unit * unit;
}

}  // namespace

Job::Job(const Settings& settings, const Conditions& conditions, bool self_check)
    : settings_(settings),
      conditions_(conditions),
      data_(at::detail::createCPUGenerator(1000 + conditions.seed)),
      parallel(wrap(settings, conditions, self_check, conditions.seed)),
      generator(at::detail::createCPUGenerator(2000 + conditions.seed)),
      engine(conditions.seed) {
  auto weights = parallel.module()->parameters();
  if (settings.has_critic) {
    critic.emplace(wrap(settings, conditions, self_check, 3000 + conditions.seed));
    for (const Tensor& weight : critic->module()->parameters()) weights.push_back(weight);
  }
  optimizer_.emplace(weights, torch::optim::SGDOptions(0.02));
}

void Job::take(const Step& step) {
  optimizer_->zero_grad();
  {
    const bool mixed = conditions_.precision == Precision::kAutocast;
    const train::Autocast autocast(parallel.devices()[0].type(),
                                   mixed ? at::kBFloat16 : at::kFloat);
    step(*this);
  }
  optimizer_->step();
  ++steps_taken_;
}

Batch Job::batch() {
  const int64_t rows = batch_rows(settings_, conditions_);
  const int64_t rank = settings_.same_batch ? 0 : conditions_.group.rank();
  const int64_t ranks = settings_.same_batch ? 1 : conditions_.group.size();
  const auto own = [&](const Tensor& all) {
    const Tensor part = all.slice(0, rows * rank / ranks, rows * (rank + 1) / ranks).clone();
    return part.is_floating_point() ? part.to(stored_type(conditions_)) : part;
  };
  const auto whole_numbers = torch::dtype(torch::kLong);
  return {.x = own(torch::randn({rows, kFeatures}, data_)),
          .y = own(torch::randn({rows, kClasses}, data_)),
          .label = own(torch::randint(0, kClasses, {rows}, data_, whole_numbers)),
          .weight = own(torch::rand({rows}, data_).mul(3).sub(2).exp()),
          .frames = own(torch::randn({rows, kTime, kFeatures}, data_)),
          .tokens = own(torch::randint(0, kWords, {rows, kTime}, data_, whole_numbers)),
          .lengths = own(torch::randint(1, kTime + 1, {rows}, data_, whole_numbers))};
}

void Job::backward(const LossFn& fn) { keep(parallel.backward(fn, batch())); }

void Job::window(const LossFn& fn) {
  auto batches = parallel.accumulate();
  for (int i = 0; i < 2; ++i) keep(batches.backward(fn, batch()));
  keep(batches.finish());
}

void Job::evaluate(const LossFn& fn) {
  parallel.module()->eval();
  keep(parallel.evaluate(fn, batch()));
  parallel.module()->train();
}

void Job::predict(const TensorFn& fn) { keep(parallel.evaluate(fn, batch())); }

void Job::apply(const TensorFn& fn) { train_on(parallel.apply(fn, batch())); }

void Job::forward(const Tensor& x) { train_on(parallel.forward(x)); }

void Job::train_on(const Tensor& outputs) {
  const train::Autocast off(outputs.device().type(), at::kFloat);
  keep(outputs);
  outputs.to(at::kFloat).logsumexp(0).mean().backward();
}

Job::State Job::numbers() {
  State state;
  const auto add = [&](const std::string& prefix, const Net& net) {
    for (const auto& tensors : {net->named_parameters(), net->named_buffers()}) {
      for (const auto& item : tensors) state[prefix + item.key()] = item.value().detach().cpu();
    }
  };
  add("", parallel.module());
  if (critic) add("critic.", critic->module());
  for (size_t i = 0; i < results_.size(); ++i) state["result " + std::to_string(i)] = results_[i];
  return state;
}

Job::State Job::counts_and_draws() {
  std::vector<int64_t> counts{calls.load()};
  parallel.for_each_replica([&](Net& net) {
    if (!dp::in_self_check()) counts.push_back(net->calls);
  });
  State state;
  state["the counts of calls"] = torch::tensor(counts, torch::kLong);
  state["the default generator"] = torch::rand({4});
  state["the device's generator"] = torch::rand({4}, torch::device(parallel.devices()[0])).cpu();
  state["the user's generator"] = torch::rand({4}, generator);
  return state;
}

}  // namespace tutti::corpus
