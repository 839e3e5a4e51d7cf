#include "tutti/train/weights.h"

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/test_files.h"

namespace tutti::train {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using ::testing::ElementsAre;
using testing::error_of;
using testing::same_parameters;
using testing::says;

class FilesOn : public testing::OnDevices {
 protected:
  fs::path folder_ = fresh_folder();
};
TUTTI_ON_DEVICES(FilesOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(FilesOn, WeightsKeepTheirTiesTypesAndDevices) {
  Tied saved, loaded;
  saved.named_buffers()["norm.num_batches_tracked"].fill_(100001);
  saved.to(first_device());
  loaded.to(first_device());
  loaded.named_children()["mix"]->to(at::kDouble);
  const fs::path file = folder_ / "w.safetensors";
  save_weights(saved, file, {.dtype = at::kHalf});
  const io::NamedTensors stored = io::read_safetensors(file);
  EXPECT_FALSE(stored.contains("head.weight"));
  EXPECT_EQ(stored.at("words.weight").scalar_type(), at::kHalf);
  load_weights(loaded, file);
  EXPECT_TRUE(loaded["mix.weight"].equal(saved["mix.weight"].to(at::kHalf).to(at::kDouble)));
  EXPECT_TRUE(loaded["head.weight"].equal(saved["words.weight"].to(at::kHalf).to(at::kFloat)));
  EXPECT_TRUE(loaded["head.weight"].is_same(loaded["words.weight"]));
  EXPECT_EQ(loaded["mix.weight"].scalar_type(), at::kDouble);
  EXPECT_EQ(loaded.named_buffers()["norm.num_batches_tracked"].item<int>(), 100001);

  saved["mix.bias"].detach().fill_(1e6);
  EXPECT_THAT(error_of([&] { save_weights(saved, file, {.dtype = at::kHalf}); }),
              says("'mix.bias'", "too large"));
}

TEST(Weights, AValueThatWouldOverflowIsNotLoaded) {
  const fs::path file = fresh_folder() / "wide.safetensors";
  torch::nn::Linear wide(2, 2), narrow(2, 2);
  wide->to(at::kDouble);
  wide->bias.detach().fill_(1e300);
  save_weights(*wide, file);
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    narrow->to(type);
    EXPECT_THAT(error_of([&] { load_weights(*narrow, file); }), says("'bias'", "too large"));
    EXPECT_TRUE(narrow->bias.isfinite().all().item<bool>());
  }
}

TEST(Weights, AFolderHoldsOnlyTheLastSave) {
  const fs::path folder = fresh_folder();
  io::write_file(folder / "config.json", {"{}"});
  for (const auto& [bytes, files] : {std::pair(1000, 2), {1, 10}, {64, 5}, {1000, 2}}) {
    Tied saved, loaded;
    save_weights(saved, folder, {.max_file_bytes = bytes});
    EXPECT_EQ(files_in(folder).size(), files) << bytes;
    load_weights(loaded, folder);
    EXPECT_TRUE(same_parameters(loaded, saved, 0));
  }
  EXPECT_THAT(files_in(folder), ElementsAre("config.json", "model.safetensors"));
}

TEST(Weights, AFailedSaveKeepsTheOldFolder) {
  const fs::path folder = fresh_folder();
  Tied old, loaded;
  save_weights(old, folder, {.max_file_bytes = 64});
  fs::create_directory(folder / "model-00003-of-00003.safetensors.new.partial");
  EXPECT_THAT(error_of([&] { save_weights(Tied(), folder, {.max_file_bytes = 64}); }),
              says("cannot write"));
  load_weights(loaded, folder);
  EXPECT_TRUE(same_parameters(loaded, old, 0));
}

TEST(Weights, RefusesAFolderThatIsNotWhole) {
  const fs::path folder = fresh_folder();
  nn::Linear layer(1, 1);
  const auto with_index = [&](const char* text) {
    io::write_file(folder / "model.safetensors.index.json", {text});
    return error_of([&] { load_weights(*layer, folder); });
  };
  EXPECT_THAT(error_of([&] { load_weights(*layer, folder); }), says("has neither"));
  io::write_safetensors(folder / "a", {{"weight", torch::ones({1, 1})}});
  io::write_safetensors(folder / "b", {{"weight", torch::ones({1, 1})}, {"bias", torch::ones(1)}});
  io::write_file(folder / "c", {"version https://git-lfs"});
  EXPECT_THAT(with_index("[]"), says("index.json", "weight_map"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "../a"}})"), says("same folder"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "a"}})"), says("lacks 'bias'"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "b", "weight": "a"}})"), says("another file"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "c"}})"), says("git lfs pull"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "d"}})"), says("No such file"));
}

TEST(Weights, OptionsRenameTransposeAndExcuse) {
  const fs::path file = fresh_folder() / "w.safetensors";
  const at::Tensor weight = torch::randn({3, 2});
  io::write_safetensors(file, {{"net.weight", weight}, {"net.mask", torch::ones(1)}});
  nn::Linear layer(3, 2);
  const at::Tensor bias = layer->bias.clone();
  const WeightOptions options{.rename = [](const std::string& name) { return "net." + name; },
                              .transpose = {"w*"},
                              .allow_missing = {"bias"},
                              .ignore = {"*.mask"}};
  load_weights(*layer, file, options);
  EXPECT_TRUE(layer->weight.equal(weight.t()));
  EXPECT_TRUE(layer->bias.equal(bias));
  save_weights(*layer, file, options);
  EXPECT_TRUE(io::read_safetensors(file).at("net.weight").equal(weight));

  const auto with = [&](const WeightOptions& bad) {
    return error_of([&] { load_weights(*layer, file, bad); });
  };
  EXPECT_THAT(with({.transpose = {"wieght"}}), says("'wieght'", "matches no tensor"));
  EXPECT_THAT(with({.transpose = {"*"}}), says("'bias'", "no matrix"));
  EXPECT_THAT(with({.rename = [](const std::string&) { return "x"; }}), says("another tensor"));
}

TEST(Weights, AMismatchListsEverythingAndChangesNothing) {
  const fs::path file = fresh_folder() / "w.safetensors";
  Tied net;
  const at::Tensor before = net["norm.weight"].clone();
  save_weights(net, file);
  io::NamedTensors stored = io::read_safetensors(file);
  stored["norm.weight"] += 1;
  stored.erase("norm.bias");
  stored.erase("norm.running_var");
  stored["extra"] = torch::ones(1);
  stored["mix.weight"] = torch::ones({3, 2});
  stored["mix.bias"] = torch::ones(2, at::kChar);
  stored["head.weight"] = stored["words.weight"] + 1;
  io::write_safetensors(file, stored);
  EXPECT_THAT(error_of([&] { load_weights(net, file); }),
              says(file.string(), "'norm.bias' is missing", "'norm.running_var' is missing",
                   "'extra' is not part", "'mix.weight' has shape [3, 2], not [2, 3]",
                   "'mix.bias' holds integers", "differs from 'head.weight'"));
  EXPECT_TRUE(net["norm.weight"].equal(before));
}

// A saved model, as Python might have changed it.
io::NamedTensors tensors_of(const nn::Module& module) {
  const fs::path file = fresh_folder() / "w.safetensors";
  save_weights(module, file);
  return io::read_safetensors(file);
}

std::string error_of_loading(nn::Module& module, const io::NamedTensors& tensors) {
  const fs::path file = fresh_folder() / "w.safetensors";
  io::write_safetensors(file, tensors);
  return error_of([&] { load_weights(module, file); });
}

TEST(Weights, AnIntegerThatDoesNotFitIsNotWrapped) {
  for (const auto& [type, value, fits] : {std::tuple(at::kInt, int64_t{1} << 31, false),
                                          {at::kInt, -(int64_t{1} << 31), true},
                                          {at::kByte, -1, false},
                                          {at::kChar, 128, false},
                                          {at::kBool, 2, false},
                                          {at::kBool, 1, true}}) {
    nn::Module net;
    const at::Tensor ids = net.register_buffer("ids", torch::zeros(1, type));
    const std::string error = error_of_loading(net, {{"ids", torch::full(1, value, at::kLong)}});
    EXPECT_THAT(error, says(fits ? "no exception" : "'ids' has values that are too large"));
    EXPECT_EQ(ids.item<int64_t>(), fits ? value : 0);
  }
}

TEST(Weights, AWideTypeHoldsWideValues) {
  nn::Linear wide(2, 2);
  wide->to(at::kDouble);
  wide->bias.detach().fill_(1e300);
  const fs::path file = fresh_folder() / "w.safetensors";
  save_weights(*wide, file, {.dtype = at::kDouble});
  EXPECT_TRUE(io::read_safetensors(file).at("bias").equal(wide->bias));
}

TEST(Weights, BatchNormsCounterMayBeAbsentOrReal) {
  const Tied saved;
  for (const auto& [stored, count] : {std::pair(at::Tensor(), 0),
                                      {torch::full({}, 7, at::kBFloat16), 7},
                                      {torch::full({}, INFINITY, at::kHalf), 65504}}) {
    io::NamedTensors tensors = tensors_of(saved);
    tensors["norm.num_batches_tracked"] = stored;
    if (!stored.defined()) tensors.erase("norm.num_batches_tracked");
    Tied loaded;
    EXPECT_EQ(error_of_loading(loaded, tensors), "no exception");
    EXPECT_TRUE(same_parameters(loaded, saved, 0));
    EXPECT_EQ(loaded.named_buffers()["norm.num_batches_tracked"].item<int>(), count);
  }
}

TEST(Weights, TheNamesMayHaveThePrefixesOfPythonsWrappers) {
  const auto saved = std::make_shared<Tied>(), loaded = std::make_shared<Tied>();
  nn::Module holder;
  holder.register_module("module", loaded);
  for (const std::string prefix :
       {"module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."}) {
    for (nn::Module* target : {static_cast<nn::Module*>(loaded.get()), &holder}) {
      io::NamedTensors tensors;
      for (const auto& [name, tensor] : tensors_of(*saved))
        tensors[prefix + (target == &holder ? "module." : "") + name] = tensor;
      (*loaded)["mix.bias"].detach().zero_();
      EXPECT_EQ(error_of_loading(*target, tensors), "no exception");
      EXPECT_TRUE(same_parameters(*loaded, *saved, 0)) << prefix;
    }
  }
}

TEST(Weights, AFolderMustHaveOneSetOfWeights) {
  const fs::path folder = fresh_folder();
  Tied saved, loaded;
  const auto error = [&] { return error_of([&] { load_weights(loaded, folder); }); };
  save_weights(saved, folder / "unet/model.fp16.safetensors");
  EXPECT_THAT(error(), says("such as unet/model.fp16.safetensors"));
  save_weights(saved, folder / "diffusion_pytorch_model.safetensors");
  EXPECT_EQ(error(), "no exception");
  EXPECT_TRUE(same_parameters(loaded, saved, 0));
  fs::rename(folder / "diffusion_pytorch_model.safetensors", folder / "model.safetensors");
  io::write_file(folder / "model.safetensors.index.json",
                 {R"({"weight_map": {"mix.bias": "model.safetensors"}})"});
  EXPECT_EQ(error(), "no exception");
  io::write_file(folder / "model-00001-of-00009.safetensors.new.partial", {"killed"});
  save_weights(saved, folder, {.max_file_bytes = 64});
  EXPECT_FALSE(fs::exists(folder / "model-00001-of-00009.safetensors.new.partial"));
  save_weights(Tied(), folder / "model.safetensors");
  EXPECT_THAT(error(), says("model.safetensors and model.safetensors.index.json", "stale"));
}

TEST(Weights, TwoWritersOfOneFileNeverMix) {
  const fs::path file = fresh_folder() / "w.safetensors";
  const auto write = [&](double value) {
    nn::Module net;
    net.register_buffer("values", torch::full(1 << 18, value));
    for (int round = 0; round < 10; ++round) {
      save_weights(net, file);
      const at::Tensor values = io::read_safetensors(file).at("values");
      EXPECT_TRUE(values.min().equal(values.max()));
    }
  };
  auto other = std::async(std::launch::async, write, 1);
  write(2);
  other.get();
}

}  // namespace
}  // namespace tutti::train
