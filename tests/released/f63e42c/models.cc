#include <gtest/gtest.h>
#include <torch/nn.h>
#include <torch/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/transcriber.h"
#include "tutti/asr/transcript.h"
#include "tutti/audio/read.h"
#include "tutti/kernels/stock.h"
#include "tutti/nas/budget.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/macro.h"
#include "tutti/nas/search.h"
#include "tutti/nas/space.h"

namespace {

namespace asr = tutti::asr;
namespace fs = std::filesystem;
namespace nas = tutti::nas;
namespace nn = torch::nn;
using torch::Tensor;
using Sizes = std::vector<int64_t>;

const fs::path kStored = "tests/released/f63e42c/stored";
const fs::path kClip = "tests/released/bcddb80/stored/speech/one_two.wav";

TEST(Released, OneChannel) {
  EXPECT_TRUE(
      tutti::audio::read(kClip, {.channel = 0}).samples.equal(tutti::audio::read(kClip).samples));
  EXPECT_THROW(tutti::audio::read(kClip, {.channel = 1}), std::runtime_error);
}

TEST(Released, Transcriber) {
  using enum asr::Precision;
  for (const asr::Precision precision : {kFloat32, kBFloat16, kInt8}) {
    const asr::TranscriberOptions options{.precision = precision, .beam = 2, .channel = 0};
    asr::Transcriber transcriber(kStored / "asr_shards", tutti::device::select("cpu"), options);
    EXPECT_EQ(transcriber.transcribe(kClip).text(), "one two");
  }
  asr::Transcriber transcriber(kStored / "asr_shards");
  const tutti::audio::Audio clip = tutti::audio::read(kClip);
  const asr::Transcript heard = transcriber.transcribe(clip.samples, clip.sample_rate);
  const asr::Word& word = heard.words.at(1);
  EXPECT_TRUE(word.text == "two" && word.start < word.end && word.start < heard.seconds);
  EXPECT_EQ(heard.error + heard.warning, "");
  EXPECT_TRUE(heard.json("a.wav").starts_with(R"({"path":"a.wav")"));
  EXPECT_NE(heard.srt().find(" --> "), std::string::npos);
  std::vector<bool> failed(2);
  transcriber.transcribe_all({"absent.wav", kClip}, [&](size_t file, const asr::Transcript& each) {
    failed[file] = !each.error.empty();
    return true;
  });
  EXPECT_EQ(failed, (std::vector{true, false}));
  EXPECT_TRUE(asr::Hypothesis().durations.empty());
}

TEST(Released, StoredMacroNetwork) {
  nas::MacroNetwork net = nas::load_macro_network(kStored / "macro_classifier");
  std::ifstream genotype(kStored / "macro_classifier/genotype.json");
  EXPECT_EQ(net->choices(), nas::parse_macro_genotype("10000000"));
  EXPECT_EQ(net->choices(),
            nas::parse_macro_genotype(std::string(std::istreambuf_iterator(genotype), {})));
  EXPECT_EQ(net->task().classes, 6);
  std::ifstream file("tests/released/f63e42c/expected/macro_logits.txt");
  const std::vector<float> expected(std::istream_iterator<float>(file), {});
  const Tensor logits = net(torch::arange(24 * 24.0).sin().view({1, 1, 24, 24}));
  EXPECT_TRUE(logits.allclose(torch::tensor(expected), 1e-4, 1e-5)) << logits;
}

TEST(Released, MacroSpace) {
  const nas::ImageTask task{.channels = 1, .height = 8, .width = 8, .classes = 5};
  const nas::MacroSpace space(task);
  EXPECT_EQ(space.options(), Sizes(nas::kMacroLayers, nas::kMacroBlocks));
  const nas::Choices choices = space.canonical(nas::parse_macro_genotype("12001210"));
  space.check(choices);
  EXPECT_EQ(space.genotype(choices), "12010210");
  EXPECT_GT(nas::multiply_adds(space.layers(choices)), 0);

  const Tensor images = torch::randn({2, 1, 8, 8}), weights = torch::rand({8, 2, 3});
  nas::MacroSupernet supernet(task);
  for (const Tensor& logits :
       {nas::MacroNetwork(choices, task)(images), space.network(choices)->forward(images),
        supernet->forward(images, choices), supernet->forward(images, weights.select(1, 0)),
        supernet->forward(images, weights, torch::arange(2), /*detach_arch=*/false)}) {
    EXPECT_EQ(logits.sizes(), (Sizes{2, 5}));
  }
}

TEST(Released, CellSpace) {
  const nas::Shape shape{.channels = 2, .cells = 3};
  const nas::CellSpace space(
      nas::CellSpaceOptions{.supernet = {.space = {.nodes = 2}, .shape = shape},
                            .network = shape,
                            .height = 8,
                            .width = 8});
  const nas::Choices choices(space.options().size(), 1);
  EXPECT_EQ(space.choices(space.cells(choices)), choices);
  EXPECT_EQ(nas::multiply_adds(nas::layers_of(space.cells(choices), shape, 8, 8)),
            nas::multiply_adds(space.layers(choices)));
}

// One decision: the width of a hidden layer.
nas::Layer hidden(int64_t option) {
  const int64_t width = 2 << option;
  return {.name = std::to_string(width),
          .multiply_adds = 18 * width,
          .input = {1, 4, 4},
          .make = [width] {
            return nn::Sequential(nn::Flatten(), nn::Linear(16, width), nn::ReLU(),
                                  nn::Linear(width, 2));
          }};
}

struct AllWidths : nas::SharedWeights {
  AllWidths() {
    for (int64_t i = 0; i < 3; ++i)
      all.push_back(register_module(hidden(i).name, hidden(i).make()));
  }
  Tensor forward(const Tensor& images, const nas::Choices& choices) override {
    return all[choices[0]]->forward(images);
  }
  std::vector<nn::Sequential> all;
};

struct Widths : nas::Space {
  Sizes options() const override { return {3}; }
  std::vector<nas::Layer> layers(const nas::Choices& c) const override { return {hidden(c[0])}; }
  std::shared_ptr<nas::SharedWeights> supernet() const override {
    return std::make_shared<AllWidths>();
  }
};

TEST(Released, SearchOfAnOwnSpace) {
  const nas::Budget budget{.max_flops = 100, .max_latency_ms = 1e4};
  EXPECT_TRUE(budget.is_capped());
  const std::vector<nas::Candidate> found = nas::search(
      Widths(), torch::randint(256, {40, 1, 4, 4}, torch::kByte), torch::arange(40).remainder(2),
      {.budget = budget,
       .out = fs::path(testing::TempDir()) / "found",
       .resume = false,
       .devices = "cpu",
       .seed = 1,
       .candidates = 3,
       .finalists = 2,
       .epochs = 1,
       .train_size = 32,
       .flip = false,
       .group = {}});
  ASSERT_EQ(found.size(), 2);
  const nas::Candidate& pick = found[0];
  EXPECT_EQ(pick.genotype, std::to_string(pick.choices.at(0)));
  EXPECT_TRUE(pick.multiply_adds <= 100 && pick.latency_ms > 0 && pick.score <= 1);
  EXPECT_TRUE(pick.epochs == 1 && pick.loss > 0 && pick.accuracy <= 100);
}

// It comes last, since the call holds until the process ends.
TEST(Released, StockLayers) {
  nn::Conv2d conv(nn::Conv2dOptions(8, 8, 3).groups(8));
  const Tensor x = torch::randn({2, 8, 12, 12}), expected = conv(x);
  tutti::kernels::accelerate_stock_layers();
  EXPECT_TRUE(conv(x).allclose(expected, 0, 1e-4));
}

}  // namespace
