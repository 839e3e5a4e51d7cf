#include <torch/torch.h>

#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "tutti/tests/support/loops.h"
#include "tutti/tests/support/nets.h"

// Backward passes that the caller starts, through forward() and apply().
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized;
using testing::same_gradients;
using testing::says;
using torch::Tensor;

Tensor slope(const Tensor& y, const Tensor& x) {
  return torch::autograd::grad({y.sin().sum()}, {x}, {}, true, /*create_graph=*/true)[0];
}

class ThroughForward : public testing::OnDevices {
 protected:
  // `loop(call)` trains through `call(arguments...)`, and returns a tensor to compare.
  template <class Fn, class Loop>
  static void expect_as_unwrapped(const Fn& fn, const Loop& loop) {
    for (const int64_t shards : {0, 5}) {
      SCOPED_TRACE(shards);
      DataParallel parallel(make_kit, place(3), {.bucket_bytes = 64, .shards = shards});
      Net reference = make_kit();
      const Tensor ours =
          loop(parallel.module(), [&](const Tensor& x) { return parallel.apply(fn, x); });
      EXPECT_TRUE(close(ours, loop(reference, [&](const Tensor& x) { return fn(reference, x); })));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
    }
  }

  const Tensor x_ = noise({7, 4});
};
TUTTI_ON_ALL_DEVICES(ThroughForward);

TEST_P(ThroughForward, EachReplicaDifferentiatesItsShardOnAThreadOfItsOwn) {
  DataParallel parallel(make_kit, place(3));
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::set<size_t> replicas;
  const auto step = [&](Net& net, const Tensor& x) {
    Tensor y = net->forward(x);
    if (in_self_check()) return y;
    y.register_hook([&](const Tensor&) {
      barrier();
      const std::lock_guard lock(mutex);
      threads.insert(std::this_thread::get_id());
      replicas.insert(replica_index());
    });
    return y;
  };
  parallel.apply(step, x_).sum().backward();
  EXPECT_EQ(threads.size(), 3);
  EXPECT_EQ(replicas.size(), 3);
}

TEST_P(ThroughForward, AHookSeesItsWholeGradientAlsoUnderASecondDerivative) {
  const auto hooked = [](Net& net, const Tensor& x) {
    const Tensor hidden = net->norm(net->in(x));
    hidden.register_hook([](const Tensor& gradient) { return gradient.tanh(); });
    return net->out(hidden.sin());
  };
  expect_as_unwrapped(hooked, [&](Net&, const auto& call) {
    const Tensor x = x_.clone().requires_grad_();
    const Tensor y = call(x);
    (y.square().sum().cpu() + slope(y, x).square().sum()).backward();
    return x.grad();
  });
}

TEST_P(ThroughForward, DerivativesOfAnyOrderWork) {
  // LibTorch's own BatchNorm has no right third derivative.
  const auto coupled = [](Net& net, const Tensor& x) {
    const Tensor hidden = net->in(x).tanh();
    return net->out(hidden * all_reduce(hidden.sum(0)).sin());
  };
  expect_as_unwrapped(coupled, [&](Net& net, const auto& call) {
    const Tensor x = x_.clone().requires_grad_();
    const Tensor y = call(x);
    const Tensor first = slope(y, x);
    const Tensor second = slope(first.to(y.device()).sum(1, true) * y, net->in->weight);
    (slope(second, x).sum() + second.square().sum().cpu() + first.cos().sum()).backward();
    return x.grad();
  });
}

TEST_P(ThroughForward, GradLeavesTheParametersAloneAndARetainedGraphRunsAgain) {
  expect_as_unwrapped(normalized, [&](Net& net, const auto& call) {
    const Tensor loss = call(x_).square().sum();
    Tensor gradient = torch::autograd::grad({loss}, {net->in->weight}, {}, true)[0];
    EXPECT_FALSE(net->out->weight.grad().defined());
    loss.backward({}, /*retain_graph=*/true);
    loss.backward();
    EXPECT_THAT(error_of([&] { loss.backward(); }), says("second time"));
    return gradient;
  });
}

TEST_P(ThroughForward, ResultsThatShareNoGraphTakeAPassEach) {
  const auto both = [](Net& net, const Tensor& x) {
    return std::pair(net->forward(x), net->spare(x).tanh());
  };
  expect_as_unwrapped(both, [&](Net&, const auto& call) {
    const auto [first, second] = call(x_);
    first.sum().backward();
    second.sum().backward();
    return second;
  });
}

TEST_P(ThroughForward, AParametersHookRunsOnlyIfItGetsAGradient) {
  const auto both = [](Net& net, const Tensor& x) {
    return std::pair(net->forward(x), net->spare(x));
  };
  expect_as_unwrapped(both, [&](Net& net, const auto& call) {
    for (const Tensor& parameter : net->parameters())
      parameter.register_hook([](const Tensor& gradient) { return gradient.tanh(); });
    call(x_).first.sum().backward();
    call(x_).second.sum().backward();
    return net->spare->bias.grad();
  });
}

TEST_P(ThroughForward, APassLeavesAloneWhatItsLossDoesNotDependOn) {
  const auto both = [](Net& net, const Tensor& x) {
    return std::pair(net->forward(x.detach()), net->in(x.detach()));
  };
  expect_as_unwrapped(both, [&](Net&, const auto& call) {
    const Tensor leaf = x_.clone().requires_grad_();
    const Tensor fake = leaf.tanh();
    const auto [used, unused] = call(fake);
    unused.register_hook([](const Tensor&) { ADD_FAILURE(); });
    used.sum().backward();
    fake.sum().backward();
    return leaf.grad();
  });
}

TEST_P(ThroughForward, ASecondDerivativePassesThroughACollectiveThatOneShardReturns) {
  const Tensor x = x_.clone().requires_grad_();
  DataParallel parallel(make_kit, place(3));
  const auto total = [](Net& net, const Tensor& own) {
    return shared(all_reduce(net->forward(own).sum(0)));
  };
  slope(parallel.apply(total, x), x).square().sum().backward();
  Net reference = make_kit();
  slope(reference->forward(x).sum(0), x).square().sum().backward();
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
}

TEST_P(ThroughForward, ASecondDerivativePassesThroughAWrapperWithOtherDevices) {
  DataParallel outer(make_kit, place(3));
  DataParallel inner(make_kit, place(2));
  const Tensor x = x_.clone().requires_grad_();
  const auto both = [&](Net& net, const Tensor& own) {
    return inner.forward(testing::widen(net->forward(own))).to(own.device());
  };
  slope(outer.apply(both, x), x).square().sum().backward();
  Net first = make_kit();
  Net second = make_kit();
  slope(second->forward(testing::widen(first->forward(x))), x).square().sum().backward();
  EXPECT_TRUE(same_gradients(*outer.module(), *first));
  EXPECT_TRUE(same_gradients(*inner.module(), *second));
}

TEST_P(ThroughForward, AKeptLossHoldsNoArgument) {
  DataParallel parallel(make_kit, place(2));
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> memory(2,
                                                                x_.storage().getWeakStorageImpl());
  const auto step = [&](Net& net, const Tensor& x) {
    memory[replica_index()] = x.storage().getWeakStorageImpl();
    return std::pair(net->normalized(x), x.sin());
  };
  const Tensor loss = parallel.apply(step, x_.clone().requires_grad_().neg()).first.sum();
  loss.backward();
  for (const auto& each : memory) EXPECT_TRUE(each.expired());
}

TEST(ThroughForwardOnTheHost, ATangentPassesWithoutGradModeAndIsRefusedWithIt) {
  DataParallel parallel(make_kit, device::select("3xcpu"));
  const auto level = static_cast<int64_t>(torch::autograd::forward_ad::enter_dual_level());
  const Tensor dual = torch::_make_dual(noise({7, 4}), noise({7, 4}), level);
  EXPECT_THAT(error_of([&] { parallel.forward(dual); }), says("tangent", "NoGradGuard"));
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(
      close(parallel.forward(dual)._fw_grad(level), make_kit()->forward(dual)._fw_grad(level)));
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_P(ThroughForward, CapturedTensorsGetTheirGradientsOnceAndWhole) {
  Tensor gain;
  Tensor squared;
  const auto scaled = [&](Net& net, const Tensor& x) {
    return net->forward(x) * gain.to(x.device()) + squared.to(x.device());
  };
  expect_as_unwrapped(scaled, [&](Net&, const auto& call) {
    const Tensor leaf = x_[0].slice(0, 0, 3).clone().requires_grad_();
    gain = leaf.exp();
    squared = gain.square();
    gain.register_hook([](const Tensor& gradient) { return gradient.tanh(); });
    const Tensor y = call(x_);
    (y.square().sum().cpu() + slope(y, squared).square().sum()).backward();
    return leaf.grad();
  });
}

TEST_P(ThroughForward, PerSampleItemsPassGradientsBothWays) {
  const auto each = [](Net& net, const std::vector<Tensor>& items) {
    std::vector<Tensor> results;
    for (const Tensor& item : items) results.push_back(net->forward(item));
    return results;
  };
  const Tensor x = x_.clone().requires_grad_();
  DataParallel parallel(make_kit, place(3));
  const auto ours = parallel.apply(
      [&](Net& net, const std::vector<Tensor>& items) { return per_sample(each(net, items)); },
      per_sample(x.split_with_sizes({1, 2, 3, 1})));
  torch::cat(ours).cumsum(0).square().sum().backward();
  const Tensor gradient = std::exchange(x.mutable_grad(), {});
  Net reference = make_kit();
  torch::cat(each(reference, x.split_with_sizes({1, 2, 3, 1}))).cumsum(0).square().sum().backward();
  EXPECT_TRUE(close(gradient, x.grad()));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
}

TEST_P(ThroughForward, ParametersCountAsTheyWereInTheCall) {
  expect_as_unwrapped(normalized, [&](Net& net, const auto& call) {
    net->out->weight.requires_grad_(false);
    Tensor y = call(x_);
    net->out->weight.requires_grad_(true);
    (y * call(x_.cos())).sum().backward();
    return y;
  });
}

TEST_P(ThroughForward, AGraphOutlivesItsWrapper) {
  std::optional parallel = DataParallel(make_kit, place(3));
  const Net master = parallel->module();
  const Tensor y = parallel->forward(x_);
  parallel.reset();
  y.square().sum().backward();
  Net reference = make_kit();
  reference->forward(x_).square().sum().backward();
  EXPECT_TRUE(same_gradients(*master, *reference));
}

TEST_P(ThroughForward, ATensorThatIsKeptFromInsideCannotBeDifferentiated) {
  DataParallel parallel(make_kit, place(2));
  std::vector<Tensor> kept(2);
  const auto step = [&](Net& net, const Tensor& x) {
    const Tensor hidden = net->in(x);
    if (!in_self_check()) kept[replica_index()] = hidden;
    return net->out(hidden);
  };
  for (const bool with_result : {false, true}) {
    const Tensor y = parallel.apply(step, x_);
    const Tensor loss = with_result ? kept[0].sum() + y.sum() : kept[0].sum();
    EXPECT_THAT(error_of([&] { loss.backward(); }), says("kept from inside", "Return it"));
  }
  EXPECT_FALSE(parallel.module()->in->weight.grad().defined());
}

TEST_P(ThroughForward, AFailureInThePassLeavesNoTrace) {
  DataParallel parallel(make_kit, place(3), {.bucket_bytes = 1});
  const auto failing = [](Net& net, const Tensor& x) {
    const Tensor hidden = net->in(x);
    if (replica_index() == 2)
      hidden.register_hook([](const Tensor&) { throw std::runtime_error("broken"); });
    return net->out(net->norm(hidden));
  };
  EXPECT_THAT(error_of([&] { parallel.apply(failing, x_).sum().backward(); }),
              says("replica 2", "broken"));
  EXPECT_FALSE(parallel.module()->out->weight.grad().defined());
  parallel.forward(x_).sum().backward();
  EXPECT_TRUE(parallel.module()->out->weight.grad().defined());
}

}  // namespace
}  // namespace tutti::dp
