#include "tutti/dp/torchscript.h"

#include <torch/csrc/jit/serialization/import.h>
#include <torch/jit.h>
#include <torch/torch.h>

#include <sstream>

#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::noise;
using torch::Tensor;

class TorchScript : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(TorchScript);

std::string saved_model() {
  torch::jit::Module module("Model");
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("weight", noise({4, 3}).requires_grad_(), /*is_buffer=*/false);
  module.register_buffer("mean", torch::zeros({3}, torch::kDouble));
  module.register_buffer("variance", torch::ones({3}, torch::kDouble));
  module.define(R"(
    def forward(self, x, table: Dict[str, Tensor], gain: float):
        y = torch.batch_norm(x.mm(self.weight), None, None, self.mean, self.variance,
                             self.training, 0.1, 1e-5, False)
        return y.sin() * gain, {"rows": [y + table["shift"]]}, 3
  )");
  std::stringstream file;
  module.save(file);
  return file.str();
}

TEST_P(TorchScript, ForwardAndGradientsMatchTheUnwrappedModule) {
  const auto file = saved_model();
  const auto load = [&] {
    std::stringstream stream(file);
    return torch::jit::load(stream);
  };
  DataParallel parallel(load, place(3));
  auto reference = load();
  c10::Dict<std::string, Tensor> table;
  table.insert("shift", noise({3}));
  for (int round = 0; round < 4; ++round) {
    parallel.module().train(round < 3);
    reference.train(round < 3);
    const auto x = noise({4, 4});
    const auto ours =
        parallel.forward(x, shared(c10::IValue(table)), 2.0).toTuple()->elements().vec();
    const auto theirs = reference.forward({x, table, 2.0}).toTuple()->elements().vec();
    EXPECT_TRUE(close(ours[0].toTensor(), theirs[0].toTensor()));
    const auto rows = [](const c10::IValue& dict) {
      return dict.toGenericDict().at("rows").toTensorVector()[0];
    };
    EXPECT_TRUE(close(rows(ours[1]), rows(theirs[1])));
    EXPECT_EQ(ours[2].toInt(), 3);
    ours[0].toTensor().sum().backward();
    theirs[0].toTensor().sum().backward();
    EXPECT_TRUE(close(parallel.module().attr("weight").toTensor().grad(),
                      reference.attr("weight").toTensor().grad()));
    EXPECT_TRUE(close(parallel.module().attr("variance").toTensor(),
                      reference.attr("variance").toTensor()));
  }
}

constexpr const char* kNormalize = R"(
  def forward(self, x):
      y = torch.batch_norm(x.mm(self.weight), None, None, self.mean, self.variance, True, 0.1, 1e-5,
                           False)
      return torch.tanh(y * 2 + 1) * 3 - 1
)";

torch::jit::Module normalizer(c10::Device device) {
  const auto options = torch::TensorOptions(device).dtype(torch::kDouble);
  torch::jit::Module inner("Inner");
  inner.register_attribute("training", c10::BoolType::get(), true);
  inner.register_parameter(
      "weight", torch::arange(12, options).sin().view({4, 3}).clone().requires_grad_(), false);
  inner.register_buffer("mean", torch::zeros({3}, options));
  inner.register_buffer("variance", torch::ones({3}, options));
  inner.define(kNormalize);
  torch::jit::Module outer("Outer");
  outer.register_attribute("training", c10::BoolType::get(), true);
  outer.register_module("inner", inner);
  outer.define("def forward(self, x):\n  return self.inner.forward(x)\n");
  return outer;
}

struct Holder : torch::nn::Module {
  explicit Holder(c10::Device device) : script(normalizer(device)) {
    weight = register_parameter("weight", (*script.parameters().begin()));
    for (const auto& buffer : script.buffers())
      register_buffer(std::to_string(buffers().size()), buffer);
  }

  torch::jit::Module script;
  Tensor weight;
};

TEST_P(TorchScript, BatchNormCoversTheBatchInEveryCallWhateverHasRunBefore) {
  enum class Before { kNothing, kWhole, kPart };
  const auto step = [](std::shared_ptr<Holder>& net, const Tensor& x) {
    return Loss{net->script.forward({x}).toTensor().square().sum(), x.size(0)};
  };
  for (const auto before : {Before::kNothing, Before::kWhole, Before::kPart}) {
    DataParallel parallel([](c10::Device device) { return std::make_shared<Holder>(device); },
                          place(3));
    auto& script = parallel.module()->script;
    auto alone = before == Before::kPart ? script.attr("inner").toModule() : script;
    for (int run = 0; run < 3 && before != Before::kNothing; ++run)
      alone.forward({noise({5, 4}).to(first_device())});
    for (int call = 0; call < 3; ++call) {
      const auto x = noise({7, 4});
      const auto weight = parallel.module()->weight.detach().cpu().requires_grad_();
      const auto y = torch::batch_norm(x.mm(weight), {}, {}, {}, {}, true, 0.1, 1e-5, false);
      const auto expected = ((y * 2 + 1).tanh() * 3 - 1).square().sum() / 7;
      expected.backward();
      parallel.module()->zero_grad();
      EXPECT_TRUE(close(parallel.backward(step, x), expected));
      EXPECT_TRUE(close(parallel.module()->weight.grad(), weight.grad()));
      EXPECT_TRUE(close(parallel.evaluate(step, x), expected));
    }
  }
}

TEST_P(TorchScript, AFreeFunctionThatWasOptimizedBeforeIsRefused) {
  const auto unit = torch::jit::compile(R"(
    def normalize(x):
        y = torch.batch_norm(x * 2, None, None, None, None, True, 0.1, 1e-5, False)
        return torch.tanh(y * 2 + 1) * 3 - 1
  )");
  const auto normalize = [&](torch::nn::Linear& net, const Tensor& x) {
    return unit->run_method("normalize", net(x)).toTensor();
  };
  DataParallel parallel([] { return torch::nn::Linear(4, 3); }, place(2));
  for (int run = 0; run < 3; ++run)
    normalize(parallel.module(), torch::randn({3, 4}).to(first_device()));
  EXPECT_THAT(testing::error_of([&] { parallel.apply(normalize, torch::randn({6, 4})); }),
              testing::says("optimised before this call", "method of a module"));
}

}  // namespace
}  // namespace tutti::dp
