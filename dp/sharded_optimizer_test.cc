#include "tutti/dp/sharded_optimizer.h"

#include <torch/torch.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <sstream>

#include "tutti/tests/support/nets.h"

// The reference is always one of LibTorch's optimizers on the unwrapped model.
namespace tutti::dp {
namespace {

namespace optim = torch::optim;
using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::plain_loss;
using testing::same_parameters;
using testing::says;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

template <class Type>
std::unique_ptr<optim::Optimizer> stock(const Tensors& share) {
  return std::make_unique<Type>(share, 0.01);
}

std::unique_ptr<optim::Optimizer> two_groups(const Tensors& first, const Tensors& second) {
  std::vector<optim::OptimizerParamGroup> groups;
  groups.emplace_back(first, std::make_unique<optim::AdamWOptions>(0.01));
  groups.emplace_back(
      second, std::make_unique<optim::AdamWOptions>(optim::AdamWOptions(0.1).amsgrad(true)));
  return std::make_unique<optim::AdamW>(groups);
}

// Weights and biases, told apart by name. Ignores the share.
std::unique_ptr<optim::Optimizer> by_name(const Net& net) {
  Tensors weights;
  Tensors biases;
  for (const auto& item : net->named_parameters()) {
    (item.key().ends_with("bias") ? biases : weights).push_back(item.value());
  }
  return two_groups(weights, biases);
}

// The last layer and the rest of the share, told apart by identity.
std::unique_ptr<optim::Optimizer> by_identity(const Net& net, const Tensors& share) {
  Tensors body;
  Tensors head;
  for (const auto& tensor : share) {
    (tensor.is_same(net->out->weight) || tensor.is_same(net->out->bias) ? head : body)
        .push_back(tensor);
  }
  return two_groups(body, head);
}

optim::AdamWOptions& options_of(optim::Optimizer& optimizer, size_t group = 0) {
  return static_cast<optim::AdamWOptions&>(optimizer.param_groups().at(group).options());
}

std::string saved(const optim::Optimizer& optimizer) {
  std::ostringstream stream;
  torch::save(optimizer, stream);
  return stream.str();
}

void load(optim::Optimizer& optimizer, const std::string& bytes) {
  torch::load(optimizer, bytes.data(), bytes.size());
}

// A user's options. Only `Serializable` ones implement serialize().
template <bool Serializable>
struct SignOptions : optim::OptimizerCloneableOptions<SignOptions<Serializable>> {
  double get_lr() const override { return rate; }
  void set_lr(double value) override { rate = value; }
  void serialize(torch::serialize::OutputArchive& archive) const override {
    if (!Serializable) return optim::OptimizerOptions::serialize(archive);
    archive.write("rate", c10::IValue(rate));
    archive.write("decay", c10::IValue(decay));
  }
  void serialize(torch::serialize::InputArchive& archive) override {
    c10::IValue value;
    archive.read("rate", value);
    rate = value.toDouble();
    archive.read("decay", value);
    decay = value.toDouble();
  }

  double rate = 0.01;
  double decay = 0;
};

template <bool Serializable>
struct SignDescent : optim::Optimizer {
  using Options = SignOptions<Serializable>;
  explicit SignDescent(const Tensors& share) : Optimizer(share, std::make_unique<Options>()) {}

  Tensor step(LossClosure /*closure*/ = nullptr) override {
    const torch::NoGradGuard no_grad;
    const auto& options = static_cast<Options&>(param_groups_[0].options());
    TORCH_CHECK(options.rate > 0, "the rate must be positive");
    for (const auto& tensor : param_groups_[0].params()) {
      if (tensor.grad().defined())
        tensor.mul_(1 - options.decay).sub_(tensor.grad().sign(), options.rate);
    }
    return {};
  }
  void save(torch::serialize::OutputArchive& archive) const override {
    param_groups_[0].options().serialize(archive);
  }
  void load(torch::serialize::InputArchive& archive) override {
    param_groups_[0].options().serialize(archive);
  }
};

template <bool Serializable>
std::unique_ptr<optim::Optimizer> sign_descent(const Tensors& share) {
  return std::make_unique<SignDescent<Serializable>>(share);
}

class Sharded : public testing::OnDevices {
 protected:
  // Wraps a copy of the reference as it is now.
  DataParallel<Net> wrap(int replicas) {
    const auto copy = [&] {
      auto net = make_kit();
      for (const auto& item : net->named_parameters())
        item.value().data().copy_(reference_->named_parameters()[item.key()].data());
      return net;
    };
    return DataParallel(copy, place(replicas));
  }

  void expect_steps_match(DataParallel<Net>& parallel, optim::Optimizer& ours,
                          optim::Optimizer& theirs, int steps = 2) {
    for (int step = 0; step < steps; ++step) {
      ours.zero_grad();
      reference_->zero_grad();
      testing::expect_step_matches(parallel, reference_, plain_loss, noise({7, 4}));
      ours.step();
      theirs.step();
      EXPECT_TRUE(same_parameters(*parallel.module(), *reference_));
    }
  }

  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Sharded);

TEST_P(Sharded, AStepEqualsOneOptimizerAndDividesItsState) {
  for (const int count : {1, 3, 12}) {
    DataParallel parallel(make_kit, place(count));
    auto reference = make_kit();
    ShardedOptimizer ours(parallel, [](const std::vector<Tensor>& share) {
      return std::make_unique<torch::optim::AdamW>(share, 0.01);
    });
    torch::optim::AdamW theirs(reference->parameters(), 0.01);
    for (int step = 0; step < 3; ++step) {
      ours.zero_grad();
      theirs.zero_grad();
      testing::expect_step_matches(parallel, reference, plain_loss, noise({7, 4}));
      for (auto* net : {&parallel.module(), &reference}) (*net)->out->weight.data().mul_(0.5);
      ours.step();
      theirs.step();
      EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference));
    }
    size_t states = 0;
    const auto shards = ours.shards();
    for (size_t i = 0; i < shards.size(); ++i) {
      states += shards[i]->state().size();
      EXPECT_TRUE(count == 1 || shards[i]->state().size() < theirs.state().size());
      for (const auto& [key, state] : shards[i]->state()) {
        EXPECT_EQ(dynamic_cast<torch::optim::AdamWParamState&>(*state).exp_avg().device(),
                  parallel.devices()[i]);
      }
    }
    EXPECT_EQ(states, theirs.state().size());
  }
}

TEST_P(Sharded, GroupsMayBeChosenByIdentity) {
  auto parallel = wrap(3);
  int calls = 0;
  ShardedOptimizer ours(parallel, [&](const Tensors& share) {
    ++calls;
    return by_identity(parallel.module(), share);
  });
  EXPECT_EQ(calls, 3);
  ASSERT_EQ(ours.param_groups().size(), 2);
  EXPECT_EQ(ours.param_groups()[1].params().size(), 2);
  expect_steps_match(parallel, ours, *by_identity(reference_, reference_->parameters()));
}

TEST_P(Sharded, AFactoryMayIgnoreItsShareAndGroupByName) {
  for (const int count : {1, 3, 12}) {
    auto parallel = wrap(count);
    ShardedOptimizer ours(parallel, [&](const Tensors&) { return by_name(parallel.module()); });
    EXPECT_EQ(ours.shards().size(), std::min(count, 8));
    expect_steps_match(parallel, ours, *by_name(reference_));
  }
}

TEST_P(Sharded, StateFromAConstructorLivesOnTheSharesDevice) {
  auto parallel = wrap(3);
  ShardedOptimizer ours(parallel, [&](const Tensors&) {
    return stock<optim::Adagrad>(parallel.module()->parameters());
  });
  size_t states = 0;
  for (size_t i = 0; i < 3; ++i) {
    for (const auto& [key, state] : ours.shards()[i]->state()) {
      ++states;
      EXPECT_EQ(dynamic_cast<optim::AdagradParamState&>(*state).sum().device(),
                parallel.devices()[i]);
    }
  }
  EXPECT_EQ(states, reference_->parameters().size());
  expect_steps_match(parallel, ours, *stock<optim::Adagrad>(reference_->parameters()));
}

TEST_P(Sharded, AnOutsideTensorIsSteppedOnceAndALeftOutParameterNever) {
  const auto with = [](const Net& net, const Tensor& temperature) {
    return two_groups(net->in->parameters(), {temperature});
  };
  const auto own = torch::ones({}, torch::kDouble).requires_grad_();
  const auto other = torch::ones({}, torch::kDouble).requires_grad_();
  const auto theirs = with(reference_, other);
  std::string bytes;
  for (const int count : {3, 2}) {
    auto parallel = wrap(count);
    ShardedOptimizer ours(parallel, [&](const Tensors&) { return with(parallel.module(), own); });
    if (!bytes.empty()) load(ours, bytes);
    expect_steps_match(parallel, ours, *theirs);
    ours.zero_grad();
    theirs->zero_grad();
    for (const auto& temperature : {own, other}) (temperature.square() * count).backward();
    ours.step();
    theirs->step();
    EXPECT_TRUE(close(own, other));
    ours.zero_grad();
    theirs->zero_grad();
    EXPECT_FALSE(own.grad().defined());
    bytes = saved(ours);
  }
}

TEST_P(Sharded, TheMasterKeepsItsMemoryAndGradientsEvenAfterAnException) {
  auto parallel = wrap(3);
  parallel.backward(plain_loss, noise({7, 4}));
  const auto memory = [&] {
    std::vector<const void*> places;
    for (const auto& tensor : parallel.module()->parameters()) {
      places.push_back(tensor.const_data_ptr());
      places.push_back(tensor.grad().unsafeGetTensorImpl());
    }
    return places;
  };
  const auto before = memory();
  int calls = 0;
  const auto second_is_null = [&](const Tensors& share) {
    return ++calls == 2 ? nullptr : sign_descent<true>(share);
  };
  EXPECT_THAT(error_of([&] { ShardedOptimizer(parallel, second_is_null); }), says("null"));
  ShardedOptimizer ours(parallel, sign_descent<true>);
  ours.step();
  ours.param_groups()[0].options().set_lr(-1);
  EXPECT_THROW(ours.step(), ReplicaError);
  EXPECT_EQ(memory(), before);
}

TEST_P(Sharded, TwoOptimizersMayCoverPartsOfOneModel) {
  auto parallel = wrap(3);
  const auto& net = parallel.module();
  ShardedOptimizer body(parallel, net->in->parameters(), stock<optim::AdamW>);
  ShardedOptimizer head(parallel, net->out->parameters(),
                        [&](const Tensors&) { return stock<optim::SGD>(net->parameters()); });
  testing::expect_step_matches(parallel, reference_, plain_loss, noise({7, 4}));
  body.step();
  body.zero_grad();
  EXPECT_FALSE(net->in->weight.grad().defined());
  EXPECT_TRUE(net->out->weight.grad().defined());
  head.step();
  stock<optim::AdamW>(reference_->in->parameters())->step();
  stock<optim::SGD>(reference_->out->parameters())->step();
  EXPECT_TRUE(same_parameters(*net, *reference_));

  ShardedOptimizer none(parallel, {}, stock<optim::SGD>);
  none.step();
  load(none, saved(none));
  EXPECT_THAT(
      error_of([&] { ShardedOptimizer(parallel, reference_->parameters(), stock<optim::SGD>); }),
      says("parameters[0]", "no parameter of the master"));
}

struct Warmup : optim::LRScheduler {
  using LRScheduler::LRScheduler;
  std::vector<double> get_lrs() override { return {0.01 * (step_count_ + 1), 0.02}; }
};

TEST_P(Sharded, SchedulersSetTheRateOfEachGroup) {
  auto parallel = wrap(3);
  ShardedOptimizer ours(parallel, [&](const Tensors&) { return by_name(parallel.module()); });
  const auto theirs = by_name(reference_);
  const auto follow = [&](const auto& make, const auto&... metric) {
    auto our_scheduler = make(ours);
    auto their_scheduler = make(*theirs);
    const double before = options_of(ours).lr();
    for (int step = 0; step < 2; ++step) {
      our_scheduler.step(metric...);
      their_scheduler.step(metric...);
      expect_steps_match(parallel, ours, *theirs, 1);
    }
    EXPECT_NE(options_of(ours).lr(), before);
  };
  using Plateau = optim::ReduceLROnPlateauScheduler;
  follow([](optim::Optimizer& optimizer) { return optim::StepLR(optimizer, 1, 0.5); });
  follow([](optim::Optimizer& optimizer) { return Warmup(optimizer); });
  follow([](optim::Optimizer& optimizer) { return Plateau(optimizer, Plateau::min, 0.5, 0); },
         1.0F);
}

TEST_P(Sharded, ChangesThroughGroupsAndThroughShardsBothHold) {
  auto parallel = wrap(3);
  ShardedOptimizer ours(parallel, stock<optim::AdamW>);
  optim::AdamW theirs(reference_->parameters(), 0.01);
  for (auto* shard : ours.shards()) options_of(*shard).weight_decay(0.5);
  options_of(ours).lr(0.03).betas({0.5, 0.6});
  options_of(theirs).weight_decay(0.5).lr(0.03).betas({0.5, 0.6});
  expect_steps_match(parallel, ours, theirs);
  EXPECT_EQ(options_of(ours).weight_decay(), 0.5);

  options_of(*ours.shards()[1]).eps(0.25);
  options_of(ours).lr(0.02);
  ours.step();
  EXPECT_EQ(options_of(*ours.shards()[1]).eps(), 0.25);
  EXPECT_EQ(options_of(*ours.shards()[1]).lr(), 0.02);
  EXPECT_EQ(options_of(*ours.shards()[0]).eps(), options_of(theirs).eps());
}

TEST_P(Sharded, AUsersOptimizerIsScheduledAndSaved) {
  auto parallel = wrap(3);
  ShardedOptimizer ours(parallel, sign_descent<true>);
  SignDescent<true> theirs(reference_->parameters());
  ASSERT_EQ(ours.param_groups().size(), 1);
  for (auto* optimizer : std::vector<optim::Optimizer*>{&ours, &theirs}) {
    auto& options = static_cast<SignOptions<true>&>(optimizer->param_groups()[0].options());
    options.rate = 0.02;
    options.decay = 0.1;
  }
  expect_steps_match(parallel, ours, theirs);
  ShardedOptimizer resumed(parallel, sign_descent<true>);
  load(resumed, saved(ours));
  expect_steps_match(parallel, resumed, theirs);
}

TEST_P(Sharded, OptionsWithoutSerializeFollowTheRateAndWarn) {
  auto parallel = wrap(3);
  std::optional<ShardedOptimizer> ours;
  EXPECT_THAT(testing::warnings_of([&] { ours = ShardedOptimizer(parallel, sign_descent<false>); }),
              says("serialize()", "shards()"));
  SignDescent<false> theirs(reference_->parameters());
  ours->param_groups()[0].options().set_lr(0.02);
  theirs.param_groups()[0].options().set_lr(0.02);
  expect_steps_match(parallel, *ours, theirs);
}

TEST_P(Sharded, AClosureRunsOnceBeforeTheUpdate) {
  auto parallel = wrap(3);
  ShardedOptimizer ours(parallel, stock<optim::SGD>);
  const auto x = noise({7, 4});
  EXPECT_TRUE(close(ours.step([&] { return parallel.backward(plain_loss, x); }),
                    testing::reference_step(reference_, plain_loss, x)));
  stock<optim::SGD>(reference_->parameters())->step();
  EXPECT_TRUE(same_parameters(*parallel.module(), *reference_));
}

TEST_P(Sharded, AChangeThatCannotBeHonouredIsAnError) {
  auto parallel = wrap(2);
  const auto error_after = [&](const std::function<void(optim::Optimizer&)>& change) {
    ShardedOptimizer ours(parallel, stock<optim::AdamW>);
    change(ours);
    return error_of([&] { ours.step(); });
  };
  EXPECT_THAT(error_after([](auto& ours) { ours.add_param_group(Tensors{noise({1})}); }),
              says("cannot gain or lose"));
  EXPECT_THAT(error_after([](auto& ours) { ours.param_groups()[0].params().pop_back(); }),
              says("cannot gain or lose"));
  EXPECT_THAT(error_after([](auto& ours) {
                ours.param_groups()[0].set_options(std::make_unique<optim::SGDOptions>(1));
              }),
              says("group 0", "type"));
  EXPECT_THAT(error_after([](auto& ours) { ours.state()[nullptr] = nullptr; }), says("state()"));
}

TEST_P(Sharded, StateAndOptionsLoadOnAnyNumberOfReplicas) {
  const auto theirs = by_identity(reference_, reference_->parameters());
  std::string bytes;
  for (const int count : {3, 1, 12, 2}) {
    auto parallel = wrap(count);
    ShardedOptimizer ours(
        parallel, [&](const Tensors& share) { return by_identity(parallel.module(), share); });
    auto& head = options_of(ours, 1);
    if (!bytes.empty()) load(ours, bytes);
    EXPECT_EQ(head.lr(), options_of(*theirs, 1).lr());
    expect_steps_match(parallel, ours, *theirs, 1);
    // Saving must leave the state in place.
    saved(ours);
    expect_steps_match(parallel, ours, *theirs, 1);
    head.lr(0.05 / count);
    options_of(*theirs, 1).lr(0.05 / count);
    bytes = saved(ours);
  }
}

TEST_P(Sharded, LoadingReplacesTheStateOfEveryStockOptimizer) {
  const auto momentum = [](const Tensors& share) -> std::unique_ptr<optim::Optimizer> {
    return std::make_unique<optim::SGD>(share, optim::SGDOptions(0.01).momentum(0.9));
  };
  for (const auto& factory : std::vector<ShardedOptimizer::Factory>{
           momentum, stock<optim::Adagrad>, stock<optim::Adam>, stock<optim::RMSprop>}) {
    auto parallel = wrap(2);
    ShardedOptimizer ours(parallel, factory);
    const auto fresh = saved(ours);
    expect_steps_match(parallel, ours, *factory(reference_->parameters()), 1);
    load(ours, fresh);
    const auto theirs = factory(reference_->parameters());
    expect_steps_match(parallel, ours, *theirs, 1);
    const auto bytes = saved(ours);

    auto wider = wrap(3);
    ShardedOptimizer resumed(wider, factory);
    load(resumed, bytes);
    expect_steps_match(wider, resumed, *theirs, 1);
  }
}

TEST_P(Sharded, AnArchiveThatDoesNotFitIsRefusedAndChangesNothing) {
  auto parallel = wrap(3);
  const auto& net = parallel.module();
  ShardedOptimizer ours(parallel, stock<optim::AdamW>);
  optim::AdamW theirs(reference_->parameters(), 0.01);
  expect_steps_match(parallel, ours, theirs);
  const auto refusal = [&](const optim::Optimizer& source) {
    return error_of([&] { load(ours, saved(source)); });
  };
  EXPECT_THAT(refusal(theirs), says("a plain optimizer"));
  EXPECT_THAT(refusal(ShardedOptimizer(parallel, stock<optim::SGD>)), says("another kind"));
  EXPECT_THAT(refusal(ShardedOptimizer(parallel, [&](const Tensors&) { return by_name(net); })),
              says("different options"));
  const auto only_body = [&](const Tensors&) { return stock<optim::AdamW>(net->in->parameters()); };
  EXPECT_THAT(refusal(ShardedOptimizer(parallel, only_body)), says("left out"));
  ShardedOptimizer body(parallel, net->in->parameters(), stock<optim::AdamW>);
  EXPECT_THAT(refusal(body), says("lacks", "'norm.bias'"));
  EXPECT_THAT(error_of([&] { load(body, saved(ours)); }), says("unknown", "'norm.bias'"));

  auto other = wrap(1);
  other.module()->out->bias.set_data(noise({5}).to(first_device()));
  EXPECT_THAT(refusal(ShardedOptimizer(other, stock<optim::AdamW>)),
              says("'out.bias'", "Double[5]", "Double[3]"));

  const auto header_alone = [&](const char* format, int64_t version) {
    torch::serialize::OutputArchive archive;
    archive.write("format", c10::IValue(format));
    archive.write("version", c10::IValue(version));
    std::ostringstream stream;
    archive.save_to(stream);
    return error_of([&] { load(ours, stream.str()); });
  };
  EXPECT_THAT(header_alone("other", 1), says("tutti_sharded_optimizer"));
  EXPECT_THAT(header_alone("tutti_sharded_optimizer", 3), says("version 3", "up to version 2"));
  EXPECT_THAT(header_alone("tutti_sharded_optimizer", 1), says("'names'", "damaged"));
  expect_steps_match(parallel, ours, theirs);
}

// Never write the sample again. It holds AdamW after steps 1 and 2 below, with the rate then
// halved.
TEST_P(Sharded, TheSampleOfVersionOneLoadsAndResumes) {
  const auto step = [](optim::Optimizer& optimizer, const Net& net, int number) {
    for (const auto& tensor : net->out->parameters()) {
      const auto gradient = torch::arange(tensor.numel(), torch::kDouble).sub(number * number);
      tensor.mutable_grad() = gradient.view(tensor.sizes()).to(tensor.device());
    }
    optimizer.step();
  };
  optim::AdamW theirs(reference_->out->parameters(), 0.01);
  for (const int number : {1, 2}) step(theirs, reference_, number);
  options_of(theirs).lr(0.005);

  auto parallel = wrap(2);
  ShardedOptimizer ours(parallel, parallel.module()->out->parameters(), stock<optim::AdamW>);
  torch::load(ours, "dp/testdata/sharded_optimizer_v1.pt");
  step(ours, parallel.module(), 3);
  step(theirs, reference_, 3);
  EXPECT_TRUE(same_parameters(*parallel.module(), *reference_));
}

}  // namespace
}  // namespace tutti::dp
