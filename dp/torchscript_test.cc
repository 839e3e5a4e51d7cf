#include "tutti/dp/torchscript.h"

#include <torch/csrc/jit/serialization/import.h>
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

}  // namespace
}  // namespace tutti::dp
