#include "tutti/asr/internal/model/model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/asr/internal/data/batches.h"
#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/heads/ctc.h"
#include "tutti/asr/internal/model/frozen_model.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/asr/internal/training/recipe.h"
#include "tutti/asr/testing/tones.h"
#include "tutti/asr/transducer.h"
#include "tutti/dp/apply/workers.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/checks.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;
using testing::error_of;
using testing::says;

const fs::path kParakeet = "asr/testdata/parakeet";

double distance(const at::Tensor& a, const at::Tensor& b) {
  return (a - b).abs().max().item<double>();
}

// What opening the test's folder says while one field of a file has another value.
std::string refusal(const char* file, const std::string& field, const io::Json& value) {
  const fs::path path = test_folder() / file;
  const io::Json original = io::read_json(path);
  io::Json changed = original;
  changed[io::Json::json_pointer(field)] = value;
  io::write_file(path, {changed.dump()});
  std::string message = error_of([] {
    const ModelFolder files(test_folder());
    SpeechModel model(files.config());
    files.load(model);
  });
  // The packing loader has checks of its own.
  EXPECT_NE(error_of([] { FrozenModel(ModelFolder(test_folder()), ops::Packing::kInt8); }), "")
      << field;
  io::write_file(path, {original.dump()});
  return message;
}

TEST(SpeechModel, AClipsFramesIgnoreItsGainItsPaddingAndItsBatchMates) {
  SpeechModel model(small_config(HeadKind::kCtc, 0.1),
                    SpeechModelOptions{.masks = audio::SpecAugmentOptions()});
  model->eval();
  const Padded alone = pad({speak_tones("low")}, torch::kFloat);
  const at::Tensor expected = model(alone.values, alone.lengths)[0];
  ASSERT_EQ(expected.size(0), small_config().frames(1300));

  const auto [waves, lengths] = pad({speak_tones("low"), speak_tones("high high")}, torch::kFloat);
  waves[0].mul_(3).slice(0, 1300).fill_(1000);
  waves[1].mul_(100);
  EXPECT_LT(distance(model(waves, lengths)[0].slice(0, 0, expected.size(0)), expected), 1e-3);
}

TEST(FrozenModel, GivesTheModelsFramesWhateverTheBatchAndTheThreads) {
  torch::manual_seed(0);
  const torch::NoGradGuard no_grad;
  for (const Subsampling kind :
       {Subsampling::kPadded, Subsampling::kUnpadded, Subsampling::kDepthwise}) {
    ModelConfig config = small_config();
    config.window_seconds = 20;
    config.encoder.subsampling = kind;
    config.encoder.subsampling_channels = 11;
    config.encoder.kernel_size = kind == Subsampling::kPadded ? 4 : 5;
    SpeechModel model(config);
    for (const auto& [name, tensor] : io::state_of(stored_part(model))) {
      if (tensor.is_floating_point()) tensor.add_(0.1 * torch::rand_like(tensor));
    }
    model->eval();
    save_model(test_folder(), config, model);
    const std::vector<at::Tensor> waves = {torch::randn(160000), torch::randn(0),
                                           torch::randn(4321), torch::randn(90)};
    for (const auto& [packing, tolerance] :
         {std::pair(ops::Packing::kFloat32, 1e-5), {ops::Packing::kInt8, 0.03}}) {
      const FrozenModel frozen(ModelFolder(test_folder()), packing);
      const std::vector<at::Tensor> encoded = frozen.encode(waves);
      for (size_t i = 0; i < waves.size(); ++i) {
        const Padded alone = pad({waves[i]}, torch::kFloat);
        const at::Tensor expected =
            model(alone.values, alone.lengths)[0].slice(0, 0, config.frames(waves[i].size(0)));
        ASSERT_EQ(encoded[i].sizes(), expected.sizes());
        EXPECT_LE((encoded[i] - expected).norm().item<double>(),
                  tolerance * expected.norm().item<double>());
        dp::Workers(device::select("2xcpu")).run([&](size_t) {
          EXPECT_TRUE(frozen.encode({waves[i]})[0].equal(encoded[i]));
        });
      }
    }
  }
}

TEST(Presets, AreWithinFivePercentOfThePapersSizes) {
  const WeightsWillBeLoaded untouched;
  for (const auto& [name, millions] : {std::pair("S", 10.3), {"M", 30.7}, {"L", 118.8}}) {
    const Recipe recipe = preset(name);
    const ConformerTransducer model(
        TransducerOptions{recipe.encoder, recipe.vocab_size + 1, recipe.decoder_width});
    double count = 0;
    for (const at::Tensor& weight : model->parameters()) count += weight.numel();
    EXPECT_NEAR(count / 1e6, millions, 0.05 * millions) << name;
  }
}

TEST(ModelFolder, NamesTheFileAndTheFieldThatIsWrong) {
  save_model(test_folder(), small_config(), SpeechModel(small_config()));
  for (const auto& [field, value, message] :
       std::vector<std::tuple<std::string, io::Json, std::string>>{
           {"/encoder/width", 1 << 30,
            "config.json: encoder.width must be an integer from 2 to 2048"},
           {"/encoder/heads", 3, "config.json: the encoder's width must be"},
           {"/encoder/layers", 2, "model.safetensors does not fit"},
           {"/encoder", 3, "encoder must be an object"},
           {"/features/hop_length", 0, "features.hop_length"},
           {"/head/type", "other", "head.type must be ctc or transducer"},
           {"/tokens/symbols/0", 7, "tokens.symbols"},
           {"/format_version", 2, "newer Tutti"}}) {
    EXPECT_THAT(refusal("config.json", field, value), says(message));
  }
}

// asr/testdata/make_golden.py made the model and what transformers gives for it.
TEST(Parakeet, FeaturesLogitsAndTextMatchTransformers) {
  io::NamedTensors golden = io::read_safetensors(kParakeet / "expected.safetensors");
  const ModelFolder files(kParakeet);
  SpeechModel model(files.config());
  files.load(model);
  model->eval();
  const auto [features, frames] =
      speech_features(*make_log_mel(files.config()), golden["waves"], golden["lengths"]);
  const at::Tensor encoded = model(golden["waves"], golden["lengths"]);
  const at::Tensor logits = dynamic_cast<CtcHeadImpl&>(*model->head).output(encoded);
  const io::Json texts = io::read_json(kParakeet / "expected.json");
  ASSERT_TRUE(frames.equal(golden["frames"]));
  for (int64_t row = 0; row < frames.size(0); ++row) {
    const auto valid = [&](const at::Tensor& all, int64_t count) {
      return all[row].slice(0, 0, count);
    };
    const auto before = frames[row].item<int64_t>();
    const int64_t after = files.config().frames(golden["lengths"][row].item<int64_t>());
    EXPECT_LT(distance(valid(features.mT(), before), valid(golden["features"], before)), 1e-3);
    EXPECT_LT(distance(valid(logits, after), valid(golden["logits"], after)), 1e-3);
    const Hypothesis heard = model->head->decode(encoded.narrow(0, row, 1), {after}, 1)[0];
    std::vector<std::string> words;
    for (const SpeltWord& word : files.config().tokens.decode(heard.tokens))
      words.push_back(word.text);
    EXPECT_EQ(io::Json(words), texts[row]);
  }
}

TEST(Parakeet, WhatCannotBeReadIsRefusedByName) {
  for (const auto& entry : fs::directory_iterator(kParakeet)) {
    io::write_file(test_folder() / entry.path().filename(), {io::read_file(entry, 1 << 20)});
  }
  EXPECT_THAT(refusal("config.json", "/model_type", "parakeet_x"), says("must be parakeet_ctc"));
  EXPECT_THAT(refusal("config.json", "/encoder_config/hidden_act", "gelu"), says("hidden_act"));
  EXPECT_THAT(refusal("config.json", "/encoder_config/num_hidden_layers", 3),
              says("model.safetensors", "layers.2", "missing"));
  EXPECT_THAT(refusal("config.json", "/encoder_config/num_hidden_layers", 1), says("not part"));
  EXPECT_THAT(refusal("preprocessor_config.json", "/feature_size", 64),
              says("preprocessor_config.json: feature_size must be 80"));
  EXPECT_THAT(refusal("tokenizer.json", "/model/vocab", {}), says("tokenizer.json: no piece"));
}

TEST(Parakeet, TheFrontEndComesFromTheFileThatTransformersPrefers) {
  for (const auto& entry : fs::directory_iterator(kParakeet)) {
    io::write_file(test_folder() / entry.path().filename(), {io::read_file(entry, 1 << 20)});
  }
  const auto hop_with = [](const char* processor) {
    io::write_file(test_folder() / "processor_config.json", {processor});
    return ModelFolder(test_folder()).config().mel.hop_length;
  };
  EXPECT_EQ(hop_with(R"({"feature_extractor": {"hop_length": 320}})"), 320);
  EXPECT_EQ(hop_with(R"({"audio_processor": {"hop_length": 240}})"), 240);
  EXPECT_EQ(hop_with(R"({"processor_class": "ParakeetProcessor", "hop_length": 320})"), 160);
  fs::remove(test_folder() / "preprocessor_config.json");
  EXPECT_EQ(hop_with(R"({"feature_extractor": {"hop_length": 320}})"), 320);
  EXPECT_THAT(error_of([&] { hop_with("{}"); }), says("preprocessor_config.json"));
}

}  // namespace
}  // namespace tutti::asr::internal
