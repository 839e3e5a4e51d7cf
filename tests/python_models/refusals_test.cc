// What a PythonModel refuses, and what it then says.

#include <torch/csrc/jit/api/module.h>
#include <torch/torch.h>

#include <functional>
#include <string>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"
#include "tutti/tests/python_models/files.h"
#include "tutti/tests/python_models/records.h"
#include "tutti/tests/support/checks.h"
#include "tutti/train/python_model.h"

namespace tutti::testing {
namespace {

using io::Json;
using torch::Tensor;
using train::PythonModel;

constexpr const char* kGraph = "models/model.json";
constexpr const char* kWeights = "data/weights/model_weights_config.json";

std::string refusal_of(const std::filesystem::path& file) {
  const std::string error = error_of([&] { const PythonModel net(file); });
  EXPECT_THAT(error, says(file.string()));
  return error;
}

std::string refusal_after(const char* record, const std::function<void(Json&)>& edit) {
  Records records = read_records(sample("everything_newest.pt2"));
  Json json = io::parse_json(records.at(record));
  edit(json);
  records[record] = json.dump();
  write_records(scratch("edited.pt2"), records);
  return refusal_of(scratch("edited.pt2"));
}

Json& embedding_in(Json& program) {
  Json& nodes = program["graph_module"]["graph"]["nodes"];
  return *std::ranges::find(nodes, "torch.ops.aten.embedding.default",
                            [](const Json& node) { return node["target"]; });
}

std::string error_of_everything(const Tensor& ids, int64_t pairs, double gain = 0.5) {
  c10::impl::GenericDict more(c10::StringType::get(), c10::AnyType::get());
  more.insert("bias", torch::ones({2, 4}));
  more.insert("pairs", std::vector{torch::ones({2, pairs})});
  PythonModel net(sample("everything_oldest.pt2"));
  return error_of([&] { net->call({ids, more, gain, ids >= 0}); });
}

TEST(PythonModel, AFixedBatchSizeShowsTheExportToUse) {
  dp::DataParallel parallel([] { return PythonModel(sample("fixed.pt2")); },
                            device::select("2xcpu"));
  EXPECT_THAT(error_of([&] { parallel.forward(torch::ones({5, 4})); }),
              says("fixed.pt2", "fixed batch size of 5",
                   "dynamic_shapes={\"input\": {0: torch.export.Dim.DYNAMIC}}"));
}

TEST(PythonModel, InputsMustBeWhatTheExportAllowed) {
  const auto ids = [](int64_t rows, int64_t length) {
    return torch::ones({rows, length}, torch::kLong);
  };
  EXPECT_EQ(error_of_everything(ids(2, 1), 6), "no exception");
  EXPECT_THAT(error_of_everything(ids(2, 21), 6),
              says("'ids' has size 21 on axis 1", "at most 20", "Dim(\"n\", max=21)"));
  EXPECT_THAT(error_of_everything(ids(2, 5), 4), says("'more.pairs.0'", "at least 6"));
  EXPECT_THAT(error_of_everything(ids(2, 5), 7), says("'more.pairs.0' has size 7", "makes it 6"));
  EXPECT_THAT(error_of_everything(ids(3, 5), 6), says("'more.bias' has size 2", "makes it 3"));
  EXPECT_THAT(error_of_everything(ids(2, 5), 6, 0.25), says("'gain' is the constant 0.5"));
  EXPECT_THAT(error_of_everything(torch::ones({2, 5}), 6), says("is Float", "exported as Long"));

  PythonModel net(sample("t5.pt2"));
  const Tensor x = ids(2, 3);
  EXPECT_THAT(error_of([&] { net(x); }), says("'attention_mask' is missing", "takes input_ids, "));
  EXPECT_THAT(error_of([&] { net(x, x, x, x); }), says("too many inputs"));
  EXPECT_THAT(error_of([&] { net->call({}, {{"ids", x}}); }), says("no input 'ids'"));
  EXPECT_THAT(error_of([&] { net(x, x, x); }), says("returns 2 tensors", "[logits]", "call()"));
}

TEST(PythonModel, ABranchThatPythonDidNotTakeIsRefused) {
  PythonModel net(sample("even_only.pt2"));
  EXPECT_TRUE(close(net(torch::ones({1, 6})), torch::full({1, 6}, 2.0)));
  for (const int64_t width : {1, 7}) {
    EXPECT_THAT(error_of([&] { net(torch::ones({2, width})); }),
                says("holds only where", "% 2", "x.size(1) = " + std::to_string(width)));
  }
}

TEST(PythonModel, OneFileServesOnlyItsOwnMode) {
  const Tensor x = torch::randn({3, 4});
  for (const char* file : {"train.pt2", "eval.pt2", "train_traced.pt", "eval_traced.pt"}) {
    PythonModel net(sample(file));
    EXPECT_EQ(net->is_training(), file[0] == 't');
    net->children()[0]->train(!net->is_training());
    EXPECT_THAT(error_of([&] { net(x); }), says("layer '0' is in another mode"));
    net->train(!net->is_training());
    EXPECT_THAT(error_of([&] { net(x); }), says(file, "batch_norm", "export(model.eval(), ...)"));
  }
  PythonModel either(sample("even_only.pt2"));
  either->eval();
  EXPECT_TRUE(close(either(x), 2 * x));
}

TEST(PythonModel, BatchNormDoesNotTrainOnOneRowInAll) {
  for (const char* file : {"train.pt2", "scripted.pt"}) {
    dp::DataParallel parallel([&] { return PythonModel(sample(file)); }, device::select("2xcpu"));
    EXPECT_THAT(error_of([&] { parallel.module()(torch::ones({1, 4})); }), says("channel"));
    EXPECT_THAT(error_of([&] { parallel.forward(torch::ones({1, 4})); }), says("channel"));
  }
}

TEST(PythonModel, TwoFilesMustBeOfOneModelAndInOrder) {
  const auto error = [](const char* first, const char* second) {
    return error_of([&] { const PythonModel net(sample(first), sample(second)); });
  };
  EXPECT_THAT(error("eval.pt2", "train.pt2"), says("swapped"));
  EXPECT_THAT(error("train.pt2", "vit.pt2"), says("not of one model"));
}

TEST(PythonModel, AReplacedLayerIsRefused) {
  PythonModel net(sample("eval.pt2"));
  net->replace_module("4", torch::nn::Linear(6, 2));
  EXPECT_THAT(error_of([&] { net(torch::ones({2, 4})); }), says("'4' was replaced"));
}

TEST(PythonModel, AnOperatorsFailureShowsItsLineOfPython) {
  EXPECT_THAT(error_of_everything(torch::full({2, 5}, 99), 6),
              says("index out of range", "aten.embedding", "features.py", "x = self.embed(ids)"));
}

TEST(PythonModel, GraphsThatLostAGradientAreRefused) {
  EXPECT_THAT(refusal_of(sample("decomposed.pt2")), says("run_decompositions()"));
  PythonModel net(sample("adversary.pt2"));
  const Tensor x = torch::randn({5, 4});
  EXPECT_THAT(error_of([&] { net(x); }), says("autograd.Function", "Reverse.apply(x)"));
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(close(net(x), x));
}

TEST(PythonModel, WhatTheExportHasLostIsFoundByItsTraces) {
  for (const std::string way : {"helper", "unchanged", "reentrant"}) {
    PythonModel net(sample("route_" + way + ".pt2"));
    EXPECT_THAT(error_of([&] { net(torch::randn({5, 4})); }), says("autograd.Function")) << way;
  }
  EXPECT_THAT(refusal_of(sample("one_example.pt2")), says("ignores its input 'source'", "clone()"));
}

TEST(PythonModel, AMethodNamedApplyTrainsAndASqueezeKeepsOneRow) {
  PythonModel net(sample("route_plain.pt2"));
  const Tensor x = torch::randn({1, 4});
  const auto weights = net->named_parameters();
  EXPECT_TRUE(
      close(net(x), torch::linear(x, weights["weight"], weights["bias"]).tanh().view({1}), 1e-6));
}

TEST(PythonModel, UnknownAndHarmfulOperatorsAreRefusedByName) {
  for (const auto& [target, reason] :
       {std::pair("torch.ops.mine.embed.default", "no such operator"),
        std::pair("torch.ops.higher_order.scan", "only no_grad"),
        std::pair("os.system", "does not know"),
        std::pair("torch.ops.aten.from_file.default", "is refused"),
        std::pair("torch.ops._c10d_functional.all_reduce.default", "is refused")}) {
    EXPECT_THAT(refusal_after(kGraph, [&](Json& json) { embedding_in(json)["target"] = target; }),
                says(target, reason, "x = self.embed(ids)"));
  }
  const auto unknown_kind = [](Json& json) {
    embedding_in(json)["inputs"][0]["arg"] = {{"as_future", 1}};
  };
  EXPECT_THAT(refusal_after(kGraph, unknown_kind), says("kind of an argument", "aten.embedding"));
}

TEST(PythonModel, AScriptMayNotTouchFiles) {
  torch::jit::Module module("Model");
  module.define("def forward(self, x):\n  return x + torch.from_file('secret', False, 4)\n");
  module.save(scratch("reader.pt"));
  EXPECT_THAT(refusal_of(scratch("reader.pt")), says("aten::from_file"));
  module.define("def __getstate__(self):\n  return 1\n");
  module.define("def __setstate__(self, state: int):\n  torch.save(state, 'written')\n");
  module.save(scratch("writer.pt"));
  EXPECT_THAT(refusal_of(scratch("writer.pt")), says("__setstate__"));
  EXPECT_FALSE(std::filesystem::exists("written"));
}

TEST(PythonModel, ANewerSchemaIsRefused) {
  for (const char* part : {"major", "minor"}) {
    EXPECT_THAT(refusal_after(kGraph, [&](Json& json) { json["schema_version"][part] = 99; }),
                says("schema", "99", "torch.export.save"));
  }
}

TEST(PythonModel, TensorsMustBeRawAndLieInTheirRecords) {
  const auto with = [](const char* pointer, const Json& value) {
    return refusal_after(kWeights, [&](Json& json) {
      json["config"]["mix.weight"][Json::json_pointer(pointer)] = value;
    });
  };
  EXPECT_THAT(with("/use_pickle", true), says("'mix.weight' is pickled"));
  EXPECT_THAT(with("/path_name", "../../x"), says("lacks the record"));
  for (const int64_t size : {int64_t{5}, int64_t{-1}, int64_t{1} << 62})
    EXPECT_THAT(with("/tensor_meta/sizes/0/as_int", size), says("'mix.weight'", "does not fit"));
  EXPECT_THAT(with("/tensor_meta/storage_offset/as_int", 1), says("does not fit"));
  EXPECT_THAT(with("/path_name", "weight_1"), says("shares only a part"));

  const auto spread = [](Json& json) {
    Json& meta = json["config"]["frozen"]["tensor_meta"];
    meta["sizes"][0]["as_int"] = int64_t{1} << 40;
    meta["strides"][0]["as_int"] = 0;
  };
  EXPECT_THAT(refusal_after(kWeights, spread), says("more than 16 times"));
}

TEST(PythonModel, OtherFilesAreRefusedWithTheWayToWriteOne) {
  EXPECT_THAT(refusal_of(sample("state_dict.pt")), says("torch.save", "torch.export.save("));
  EXPECT_THAT(refusal_of(sample("vit.safetensors")), says("neither", "torch.export.save("));
  EXPECT_THAT(refusal_of(sample("absent.pt2")), says("No such file"));
  io::write_file(scratch("cut.pt2"), {io::read_file(sample("vit.pt2"), 1 << 20).substr(0, 9000)});
  EXPECT_THAT(refusal_of(scratch("cut.pt2")), says("zip"));
  write_records(scratch("bomb.pt2"), {{"zeros", std::string(70 << 20, '\0')}}, /*compress=*/true);
  EXPECT_THAT(refusal_of(scratch("bomb.pt2")), says("would unpack"));
}

}  // namespace
}  // namespace tutti::testing
