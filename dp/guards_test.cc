#include <torch/torch.h>

#include <sys/wait.h>
#include <unistd.h>

#include "tutti/dp/verify.h"
#include "tutti/tests/support/loops.h"
#include "tutti/tests/support/nets.h"

// Things that a model does inside a call, or a user between calls, which could give another answer.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::plain_loss;
using testing::reference_step;
using testing::same_buffers;
using testing::same_gradients;
using testing::same_parameters;
using testing::says;
using testing::squares;
using torch::Tensor;
namespace nn = torch::nn;

class Guards : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Guards);

const std::vector<std::function<void(Net&, const Tensor&)>>& ways_to_write() {
  static const std::vector<std::function<void(Net&, const Tensor&)>> ways = {
      [](Net& net, const Tensor& x) { net->in->weight.detach().copy_(x.mean(0)); },
      [](Net& net, const Tensor&) { net->in->weight.data()[0].clamp_(-0.1, 0.1); },
      [](Net& net, const Tensor&) { nn::init::normal_(net->in->weight); },
      [](Net& net, const Tensor& x) {
        nn::functional::embedding(x.gt(0).to(torch::kLong), net->in->weight,
                                  nn::functional::EmbeddingFuncOptions().max_norm(0.1));
      },
      [](Net& net, const Tensor&) { net->in->weight.set_data(net->in->weight.detach().clone()); },
  };
  return ways;
}

TEST_P(Guards, WritingAParameterInsideTheCallIsRefusedWhateverTheBatch) {
  DataParallel parallel(make_kit, place(3));
  for (const auto& write : ways_to_write()) {
    const auto step = [&](Net& net, const Tensor& x) { return write(net, x), plain_loss(net, x); };
    for (const int rows : {1, 6}) {
      const auto x = noise({rows, 4});
      EXPECT_THAT(error_of([&] { parallel.backward(step, x); }),
                  says("'first.weight'", "module()"));
      EXPECT_THAT(error_of([&] { parallel.evaluate(step, x); }), says("'first.weight'"));
    }
    EXPECT_TRUE(same_parameters(*parallel.module(), *reference_, 0));
    expect_step_matches(parallel, reference_, plain_loss, noise({6, 4}));
  }
}

TEST_P(Guards, FreezingInsideTheCallIsRefused) {
  const auto step = [](Net& net, const Tensor& x) {
    return net->out->bias.set_requires_grad(false), plain_loss(net, x);
  };
  for (const int replicas : {1, 3}) {
    EXPECT_THAT(
        error_of([&] { DataParallel(make_kit, place(replicas)).backward(step, noise({6, 4})); }),
        says("'out.bias'", "between calls"));
  }
}

TEST_P(Guards, OneReplicaMayWriteAndMakeParameters) {
  DataParallel parallel(make_kit, place(1));
  const auto step = [](Net& net, const Tensor& x) {
    ways_to_write()[0](net, x);
    return plain_loss(net, x * net->register_parameter("gain", torch::ones({4}, x.options())));
  };
  expect_step_matches(parallel, reference_, step, noise({6, 4}));
}

Loss lazy_loss(Net& net, const Tensor& x) {
  if (!net->named_parameters().contains("gain"))
    net->register_parameter("gain", torch::ones({4}, x.options()));
  return plain_loss(net, x * net->named_parameters()["gain"]);
}

TEST_P(Guards, AParameterMadeInsideTheCallIsRefusedAndTheRemedyWorks) {
  for (const int rows : {1, 6}) {
    DataParallel parallel(make_kit, place(3));
    const auto x = noise({rows, 4});
    EXPECT_THAT(error_of([&] { parallel.backward(lazy_loss, x); }),
                says("new parameter", "for_each_replica"));
    parallel.for_each_replica([&](Net& net) { lazy_loss(net, x.to(net->state.device())); });
    auto reference = make_kit();
    expect_step_matches(parallel, reference, lazy_loss, noise({6, 4}));
  }
}

TEST_P(Guards, CapturedTensorsMayFitOneShardOrServeOnlyOne) {
  DataParallel parallel(make_kit, place(2));
  const auto leaf = [](int64_t size) { return noise({size}).requires_grad_(); };
  // The shards have 4 and 3 rows.
  const Tensor gain = leaf(4), offset = leaf(3), first = leaf(1), second = leaf(1);
  const auto step = [&](Net& net, const Tensor& own) {
    const Tensor y = net->forward(own * gain.to(own.device())) + offset.to(own.device());
    const Tensor is_first = own.select(1, 0).gt(0);
    Tensor total = torch::zeros({}, y.options());
    for (const auto& [rows, scale] : {std::pair(is_first, first), {~is_first, second}}) {
      if (rows.any().item<bool>()) total = total + (y.index({rows}) * scale.to(y.device())).sum();
    }
    return Loss{total, own.size(0)};
  };
  const Tensor x = noise({7, 4}).abs();
  x.slice(0, 4).neg_();
  expect_step_matches(parallel, reference_, step, x);
}

TEST_P(Guards, AnUnregisteredParameterIsAnErrorButALeafOfTheFunctionsOwnDoesNot) {
  struct Loose : testing::Kit {
    explicit Loose(torch::Device device)
        : gain(torch::ones({}, torch::dtype(torch::kDouble).device(device).requires_grad(true))) {}
    Tensor gain;
  };
  DataParallel parallel([](torch::Device device) { return std::make_shared<Loose>(device); },
                        place(2));
  const auto x = noise({4, 4});
  const auto penalty = [](auto& net, const Tensor& own) {
    return Loss{testing::gradient_penalty([&](auto& h) { return net->forward(h); }, own).sum(),
                own.size(0)};
  };
  parallel.backward(penalty, x);
  const auto step = [](auto& net, const Tensor& own) {
    return squares(net->forward(own) * net->gain);
  };
  EXPECT_THAT(error_of([&] { parallel.backward(step, x); }), says("register_parameter"));
}

struct Shift : nn::Module {
  explicit Shift(double by) : by(by) {}
  double by;
};

struct Layers : nn::Module {
  Layers() { to(torch::kDouble); }
  Tensor forward(const Tensor& x) { return dropout(activation(conv(x))) + shift->by; }

  nn::Conv1d conv = register_module("conv", nn::Conv1d(2, 3, 3));
  nn::LeakyReLU activation = register_module("activation", nn::LeakyReLU());
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.5));
  std::shared_ptr<Shift> shift = register_module("shift", std::make_shared<Shift>(1));
};

TEST_P(Guards, ReplicasFollowLayersThatTheMasterReplacesOrRetunes) {
  DataParallel parallel([] { return std::make_shared<Layers>(); }, place(3));
  auto& master = *parallel.module();
  const auto x = noise({5, 2, 9}).to(first_device());
  const auto expect_alike = [&] {
    master.to(first_device(), torch::kDouble);
    EXPECT_TRUE(close(parallel.forward(x), master.forward(x)));
  };
  master.dropout->options.p(0);
  expect_alike();
  master.activation = master.replace_module(
      "activation", nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.7)));
  expect_alike();
  master.conv = master.replace_module("conv", nn::Conv1d(nn::Conv1dOptions(2, 4, 3).stride(2)));
  expect_alike();

  const auto replace = [](Layers& net) {
    net.shift = net.replace_module("shift", std::make_shared<Shift>(2));
  };
  replace(master);
  EXPECT_THAT(error_of([&] { parallel.forward(x); }), says("Shift", "for_each_replica"));
  parallel.for_each_replica([&](auto& net) { replace(*net); });
  expect_alike();
}

TEST_P(Guards, StockBatchNormTakesOneSelectedRowOrNoneFromAShard) {
  DataParallel parallel(make_kit, place(3));
  auto x = noise({9, 4});
  x.select(1, 0).copy_(torch::tensor({1, 2, -1, -1, 3, -1, -1, -1, -1}));
  const auto step = [](Net& net, const Tensor& own) {
    const auto chosen = own.index({own.select(1, 0) > 0});
    const auto y = net->normalized(chosen);
    EXPECT_TRUE(net->norm->is_training());
    return squares(y);
  };
  expect_step_matches(parallel, reference_, step, x);
  parallel.apply(step, x).backward();
  reference_step(reference_, step, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  EXPECT_TRUE(same_buffers(*parallel.module(), *reference_));

  const auto frozen = [](Net& net, const Tensor& own) {
    return net->norm->eval(), normalized_loss(net, own);
  };
  expect_step_matches(parallel, reference_, frozen, noise({3, 4}));
}

TEST_P(Guards, AConjugatedBufferIsCopied) {
  const auto make = [] {
    auto net = make_kit();
    net->register_buffer(
        "phase", torch::full({4}, c10::complex<double>(1, 2), torch::kComplexDouble).conj());
    return net;
  };
  DataParallel parallel(make, place(3));
  auto reference = make();
  const auto step = [](Net& net, const Tensor& x) {
    return plain_loss(net, torch::imag(x * net->named_buffers()["phase"]));
  };
  expect_step_matches(parallel, reference, step, noise({6, 4}));
}

TEST_P(Guards, ABufferThatIsWrittenFromTheRowsIsAnError) {
  DataParallel parallel(make_kit, place(2));
  const auto x = noise({4, 4});
  EXPECT_THAT(error_of([&] {
                parallel.apply([](Net& net, const Tensor& own) { net->state.add_(own.sum(0)); }, x);
              }),
              says("'state'", "dp::all_reduce"));
  parallel.apply([](Net& net, const Tensor& own) { net->state.add_(all_reduce(own.sum(0))); }, x);
  EXPECT_TRUE(close(parallel.module()->state, reference_->state + x.sum(0)));
}

TEST_P(Guards, AnArgumentThatIsOverwrittenBeforeBackwardIsNoticed) {
  DataParallel parallel(make_kit, place(2));
  const auto x = noise({4, 4}).to(first_device());
  const auto y = parallel.forward(x);
  const auto unsaved =
      parallel.apply([](Net& net, const Tensor& own) { return net->forward(own + 1); }, x);
  x.zero_();
  EXPECT_THAT(error_of([&] { y.sum().backward(); }), says("modified by an inplace operation"));
  EXPECT_EQ(error_of([&] { unsaved.sum().backward(); }), "no exception");
}

TEST_P(Guards, VerifyNamesEachKindAsTheCause) {
  const auto x = noise({6, 4});
  const auto cause = [&](const auto& fn) {
    DataParallel parallel(make_kit, place(3));
    const auto report = verify(parallel, fn, x);
    EXPECT_FALSE(report);
    EXPECT_TRUE(close(parallel.module()->in->weight, reference_->in->weight, 0));
    return report.text;
  };
  EXPECT_THAT(cause(lazy_loss), says("cause is a parameter or layer that is made"));
  EXPECT_THAT(cause([](Net& net, const Tensor& own) { return ways_to_write()[0](net, own), own; }),
              says("cause is a parameter that is written"));
  EXPECT_THAT(
      error_of([&] {
        cause([](Net& net, const Tensor& own) { return Loss{net->forward(own).mean(), {}}; });
      }),
      says("has no count"));
  EXPECT_THAT(cause([](Net&, const Tensor& own) { return own.isfinite().sum(); }),
              says("A result has no marker"));
  EXPECT_THAT(cause([](Net& net, const Tensor& own) { return net->state.add_(own.sum(0)), own; }),
              says("the buffer 'state'", "A buffer is written from the rows"));
  EXPECT_THAT(cause([](Net& net, const Tensor& own) {
                const auto block = [](const Tensor& h) { return torch::dropout(h, 0.5, true); };
                return squares(testing::HandCheckpoint::apply(block, net->forward(own)));
              }),
              says("cause is a block that is recomputed by hand"));
}

TEST_P(Guards, VerifyChecksTheGradientsOfArgumentsAndTheBackwardPath) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({6, 4}).requires_grad_();
  const auto centred = [](Net&, const Tensor& own) {
    return own + (own.mean(0) - own.mean(0).detach());
  };
  EXPECT_THAT(verify(parallel, centred, x).text, says("the gradient of argument 1", "differs"));
  const auto penalty = [](Net& net, const Tensor& own) {
    return Loss{testing::gradient_penalty([&](auto& h) { return net->normalized(h); }, own).sum(),
                own.size(0)};
  };
  const auto report = verify(parallel, penalty, x);
  EXPECT_TRUE(report) << report;
  EXPECT_THAT(report.text, says("both apply() and backward()"));
  EXPECT_FALSE(x.grad().defined());
}

TEST(GuardsOnTheHost, AForkedChildGetsAnErrorAndCanLeave) {
  std::optional parallel = DataParallel(make_kit, device::select("2xcpu"));
  const auto x = noise({4, 4});
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const auto error = error_of([&] { parallel->forward(x); });
    parallel.reset();
    _exit(error.find("forked") == std::string::npos ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tutti::dp
