// A PythonModel computes what Python did, and works wherever a module does.

#include <torch/torch.h>

#include <fstream>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/python_models/agreement.h"
#include "tutti/tests/python_models/files.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/autocast.h"
#include "tutti/train/python_model.h"
#include "tutti/train/weights.h"

namespace tutti::testing {
namespace {

namespace nn = torch::nn;
using ::testing::ElementsAre;
using torch::Tensor;
using train::PythonModel;

class PythonModels : public OnDevices {};
TUTTI_ON_ALL_DEVICES(PythonModels);

void expect_agreement(const Differences& found) {
  EXPECT_LE(found.output, kOutputTolerance);
  EXPECT_LE(found.gradient, kGradientTolerance) << found.worst_parameter;
}

c10::Dict<c10::IValue, c10::IValue> run_everything(PythonModel& net, const Tensors& inputs) {
  c10::impl::GenericDict more(c10::StringType::get(), c10::AnyType::get());
  more.insert("bias", inputs.at("bias"));
  more.insert("pairs", std::vector{inputs.at("pairs")});
  return net->call({inputs.at("ids"), more}, {{"mask", inputs.at("mask")}}).toGenericDict();
}

// The model of features.normalizer().
nn::Sequential normalizer_like(const PythonModel& net) {
  nn::Sequential plain(nn::Linear(4, 6), nn::BatchNorm1d(6), nn::Tanh(), nn::Dropout(0.5),
                       nn::Linear(6, 3));
  train::save_weights(*net, scratch("normalizer.safetensors"));
  train::load_weights(*plain, scratch("normalizer.safetensors"));
  return plain;
}

std::vector<PythonModel> normalizers() {
  return {PythonModel(sample("train.pt2"), sample("eval.pt2")),
          PythonModel(sample("train_traced.pt"), sample("eval_traced.pt")),
          PythonModel(sample("train.pt2"), sample("eval_traced.pt")),
          PythonModel(sample("scripted.pt"))};
}

TEST_P(PythonModels, TinyPublishedKindsGivePythonsOutputsAndGradients) {
  for (const std::string name : {"resnet18", "vit", "distilbert", "gpt2", "t5", "whisper"}) {
    for (const int replicas : {1, 3}) {
      SCOPED_TRACE(name + " on " + std::to_string(replicas));
      expect_agreement(
          differences_on(place(replicas), sample(name + ".pt2"), sample(name + ".safetensors")));
    }
  }
}

TEST_P(PythonModels, ScriptedAndTracedModelsGivePythonsOutputsAndGradients) {
  for (const char* file : {"recurrent.pt", "recurrent_traced.pt"}) {
    SCOPED_TRACE(file);
    expect_agreement(differences_on(place(3), sample(file), sample("recurrent.safetensors")));
  }
}

TEST_P(PythonModels, NestedValuesOfTheOldestAndNewestPyTorchAreSplitAndJoined) {
  const Tensors python = train::load_tensors(sample("everything.safetensors"));
  for (const char* file : {"everything_oldest.pt2", "everything_newest.pt2"}) {
    SCOPED_TRACE(file);
    dp::DataParallel parallel([&] { return PythonModel(sample(file)); }, place(3));
    const auto run = [](PythonModel& net, const Tensors& inputs) {
      return c10::IValue(run_everything(net, inputs));
    };
    const auto result = parallel.apply(run, inputs_in(python)).toGenericDict();
    expect_agreement(differences(result.at("logits").toTensor(), *parallel.module(), python));
    const auto rest = result.at("rest").toTuple()->elements().vec();
    EXPECT_THAT(rest.at(0).toGenericDict().at("right").toTensor().sizes(), ElementsAre(4, 7, 2));
    EXPECT_EQ(rest.at(1).toTensorVector().at(0).scalar_type(), torch::kLong);
    EXPECT_TRUE(rest.at(2).isNone());
    EXPECT_EQ(rest.at(3).toInt(), 7);
  }
}

TEST_P(PythonModels, BatchNormCoversTheWholeBatch) {
  for (const char* file : {"train.pt2", "train_traced.pt", "scripted.pt"}) {
    dp::DataParallel parallel([&] { return PythonModel(sample(file)); }, place(3));
    nn::Sequential plain = normalizer_like(parallel.module());
    for (int call = 0; call < kCheckedCalls + 1; ++call) {
      const Tensor x = torch::randn({4, 4});
      parallel.forward(x);
      plain->forward(x);
    }
    for (const char* name : {"1.running_mean", "1.running_var"}) {
      EXPECT_TRUE(
          close(parallel.module()->named_buffers()[name], plain->named_buffers()[name], 1e-6))
          << file;
    }
  }
}

TEST(PythonModel, TrainAndEvalSwitchGraphsOnOneSetOfWeights) {
  for (PythonModel& net : normalizers()) {
    nn::Sequential plain = normalizer_like(net);
    torch::optim::SGD ours(net->parameters(), 0.1), theirs(plain->parameters(), 0.1);
    EXPECT_TRUE(net->is_training());
    for (int step = 0; step < 4; ++step) {
      const Tensor x = noise({5, 4}).to(torch::kFloat);
      const auto train_on = [&](auto& model, torch::optim::SGD& optimizer) {
        model->train(step % 2 == 0);
        torch::manual_seed(step);
        Tensor y = model->forward(x);
        y.square().mean().backward();
        optimizer.step();
        return y;
      };
      EXPECT_TRUE(close(train_on(net, ours), train_on(plain, theirs), 1e-6));
    }
    EXPECT_TRUE(same_parameters(*net, *plain, 1e-6));
  }
}

TEST(PythonModel, TheGraphsConstantsFollowTheType) {
  for (const std::string name : {"t5", "gpt2", "resnet18", "recurrent"}) {
    const Tensors python = train::load_tensors(sample(name + ".safetensors"));
    for (const auto type : {torch::kDouble, torch::kHalf, torch::kBFloat16}) {
      if (name == "recurrent" && type != torch::kDouble) continue;
      SCOPED_TRACE(c10::str(name, " in ", type));
      PythonModel net(sample(name == "recurrent" ? "recurrent_traced.pt" : name + ".pt2"));
      net->to(type);
      Tensors inputs = inputs_in(python);
      for (auto& [key, input] : inputs) input = input.is_floating_point() ? input.to(type) : input;
      const Tensor output = run_by_name(net, inputs);
      EXPECT_EQ(output.scalar_type(), type);
      // 16 of the type's rounding steps.
      const double tolerance = type == torch::kDouble ? kOutputTolerance
                               : type == torch::kHalf ? 16.0 / 1024
                                                      : 16.0 / 128;
      EXPECT_LE(differences(output, *net, python).output, tolerance);
    }
  }
}

TEST(PythonModel, ATypeLeavesIntegerBuffersAloneAndGivesDoublePrecision) {
  PythonModel net(sample("everything_newest.pt2"));
  net->to(torch::kDouble);
  EXPECT_EQ(net->named_buffers()["places"].scalar_type(), torch::kLong);
  Tensors inputs = inputs_in(train::load_tensors(sample("everything.safetensors")));
  const Tensor bias = inputs["bias"].to(torch::kDouble).requires_grad_();
  const auto total = [&](const Tensor& value) {
    inputs["bias"] = value;
    return run_everything(net, inputs).at("logits").toTensor().square().sum();
  };
  total(bias).backward();
  const Tensor step = 1e-6 * noise(bias.sizes());
  EXPECT_TRUE(
      close((total(bias + step) - total(bias - step)) / 2, (bias.grad() * step).sum(), 1e-12));
}

TEST(PythonModel, RunsUnderAutocast) {
  for (const std::string name : {"t5", "distilbert"}) {
    const Tensors python = train::load_tensors(sample(name + ".safetensors"));
    PythonModel net(sample(name + ".pt2"));
    const Tensor output = [&] {
      const train::Autocast autocast(torch::kCPU);
      return run_by_name(net, inputs_in(python));
    }();
    EXPECT_EQ(output.scalar_type(), torch::kBFloat16);
    EXPECT_LE(differences(output, *net, python).output, 16.0 / 128);
  }
}

TEST(PythonModel, ACallInInferenceModeDoesNotSpoilTraining) {
  const Tensors python = train::load_tensors(sample("everything.safetensors"));
  PythonModel net(sample("everything_oldest.pt2"));
  net->to(torch::kDouble);
  {
    const c10::InferenceMode inference;
    run_everything(net, inputs_in(python));
  }
  const Tensor logits = run_everything(net, inputs_in(python)).at("logits").toTensor();
  expect_agreement(differences(logits, *net, python));
}

TEST(PythonModel, ATiedWeightIsListedOnceAndStoredUnderBothNames) {
  for (const char* file : {"everything_newest.pt2", "recurrent.pt"}) {
    nn::Module parent;
    const auto net = parent.register_module("net", PythonModel(sample(file)));
    EXPECT_TRUE(net->named_parameters().contains("embed.weight"));
    EXPECT_FALSE(net->named_parameters().contains("head.weight"));
    train::save_weights(parent, scratch("tied.safetensors"));
    const Tensors stored = train::load_tensors(scratch("tied.safetensors"));
    EXPECT_TRUE(close(stored.at("net.head.weight"), stored.at("net.embed.weight"), 0));
    EXPECT_FALSE(stored.contains("net.places") || stored.contains("net.shift"));

    const Tensor weight = net->named_parameters()["embed.weight"];
    weight.detach().zero_();
    train::load_weights(parent, scratch("tied.safetensors"));
    EXPECT_TRUE(close(weight, stored.at("net.head.weight"), 0));
  }
}

TEST(PythonModel, ABufferThatAScriptAssignsStaysRegistered) {
  PythonModel net(sample("recurrent.pt"));
  for (int call = 0; call < 3; ++call) net(torch::ones({2, 3}, torch::kLong));
  EXPECT_EQ(net->named_buffers()["calls"].item<int64_t>(), 3);
}

TEST(PythonModel, ModelsOfOneFileAndClonesAreIndependent) {
  for (const char* file : {"eval.pt2", "eval_traced.pt"}) {
    const Tensor x = torch::randn({3, 4});
    PythonModel first(sample(file));
    first->named_parameters()["4.bias"].detach().add_(1);
    // One from the weights that are kept, and one after a call has freed those.
    PythonModel second(sample(file));
    const Tensor y = second(x);
    EXPECT_TRUE(close(PythonModel(sample(file))(x), y, 0));
    EXPECT_TRUE(close(first(x), y + 1, 1e-6));

    const auto clone = std::dynamic_pointer_cast<train::PythonModelImpl>(first->clone());
    first->named_parameters()["4.bias"].detach().add_(1);
    EXPECT_TRUE(close(clone->forward(x), y + 1, 1e-6));
  }
}

TEST(PythonModel, FurtherModelsDoNotReadTheFileAgain) {
  const auto bytes_read = [] {
    std::string name;
    int64_t count = 0;
    std::ifstream("/proc/self/io") >> name >> count;
    return count;
  };
  const int64_t start = bytes_read();
  const PythonModel first(sample("resnet18.pt2"));
  const int64_t middle = bytes_read();
  const PythonModel second(sample("resnet18.pt2"));
  EXPECT_LT(bytes_read() - middle, (middle - start) / 4);
}

TEST_P(PythonModels, AFrozenChildTrainsWithItsParent) {
  const auto make = [] {
    torch::manual_seed(0);
    nn::Sequential net(nn::Linear(4, 4), PythonModel(sample("eval.pt2")), nn::Linear(3, 2));
    net->train();
    net[1]->eval();
    net->to(torch::kDouble);
    return net;
  };
  const auto step = [](nn::Sequential& net, const Tensor& x) {
    return dp::Loss{net->forward(x).square().sum(), x.size(0)};
  };
  const Tensor x = noise({7, 4});
  nn::Sequential plain = make();
  (plain->forward(x).square().sum() / 7).backward();
  dp::DataParallel parallel(make, place(3));
  parallel.backward(step, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *plain));
}

TEST_P(PythonModels, ShardsGiveAResNetTheSameBitsOnOneTwoAndFiveReplicas) {
  const Tensor images = torch::randn({10, 3, 32, 32}), labels = torch::randint(5, {10});
  const auto step = [](PythonModel& net, const Tensor& x, const Tensor& y) {
    return dp::from_mean(nn::functional::cross_entropy(net(x), y), y.size(0));
  };
  const auto train_on = [&](int replicas) {
    dp::DataParallel parallel([] { return PythonModel(sample("resnet18.pt2")); }, place(replicas),
                              {.shards = 10});
    torch::optim::SGD optimizer(parallel.module()->parameters(), 0.1);
    for (int number = 0; number < 2; ++number) {
      optimizer.zero_grad();
      parallel.backward(step, images, labels);
      optimizer.step();
    }
    return parallel.module();
  };
  const PythonModel alone = train_on(1);
  for (const int replicas : {2, 5}) {
    const PythonModel net = train_on(replicas);
    EXPECT_TRUE(same_parameters(*net, *alone, 0));
    EXPECT_TRUE(same_buffers(*net, *alone, 0));
  }
}

TEST(PythonModel, TheSelfCheckFindsAWrongCount) {
  dp::DataParallel parallel([] { return PythonModel(sample("eval.pt2")); },
                            device::select("2xcpu"));
  const auto step = [](PythonModel& net, const Tensor& x) {
    return dp::Loss{net(x).square().mean(), x.size(0)};
  };
  EXPECT_THAT(error_of([&] { parallel.backward(step, torch::randn({8, 4})); }), says("self-check"));
}

}  // namespace
}  // namespace tutti::testing
