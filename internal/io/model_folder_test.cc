#include "tutti/internal/io/model_folder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

auto fails_with(const std::string& text) {
  return ::testing::ThrowsMessage<std::runtime_error>(HasSubstr(text));
}

class InFolder : public ::testing::Test {
 protected:
  InFolder() { fs::create_directories(folder_); }

  // A safetensors file laid out by hand.
  void write_raw(std::string_view header, std::string_view data) const {
    const uint64_t size = header.size();
    write_file(file_, {{reinterpret_cast<const char*>(&size), 8}, header, data});
  }

  fs::path folder_ = fs::path(::testing::TempDir()) /
                     ::testing::UnitTest::GetInstance()->current_test_info()->name();
  fs::path file_ = folder_ / "file";
};

using Files = InFolder;
using Safetensors = InFolder;
using ModelFolder = InFolder;

TEST_F(Files, AFailedWriteKeepsTheOldContents) {
  write_file(file_, {"o", "ld"});
  fs::create_directory(folder_ / "file.partial");
  EXPECT_THAT([&] { write_file(file_, {"new"}); }, fails_with("cannot write " + file_.string()));
  EXPECT_EQ(read_file(file_, 3), "old");
}

TEST_F(Files, ReadingNamesTheCause) {
  EXPECT_THAT([&] { read_file(file_, 9); }, fails_with("No such file"));
  EXPECT_THAT([&] { read_file(folder_, 9); }, fails_with("Is a directory"));
  write_file(file_, {"0123456789"});
  EXPECT_THAT([&] { read_file(file_, 9); }, fails_with("limit of 9 bytes"));
}

TEST(ParseJson, LimitsNestingButNotBracketsInStrings) {
  const std::string brackets(65, '[');
  EXPECT_THAT([&] { parse_json(brackets); }, fails_with("deeper than 64"));
  EXPECT_EQ(parse_json("\"\\\"" + brackets + "\""), "\"" + brackets);
}

TEST_F(Safetensors, RoundTripsEveryTypeAndShape) {
  NamedTensors tensors = {{"scalar", torch::tensor(3)}, {"empty", torch::zeros({0, 4})}};
  for (const auto type : {at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kInt,
                          at::kShort, at::kChar, at::kByte, at::kBool}) {
    tensors[c10::toString(type)] = torch::arange(15).view({3, 5}).to(type).t();
  }
  write_safetensors(file_, tensors);
  const NamedTensors read = read_safetensors(file_);
  ASSERT_EQ(read.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(read.at(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(read.at(name).equal(tensor)) << name;
  }
}

TEST_F(Safetensors, ReadsTheSpecifiedLayout) {
  write_raw(R"({"b":{"dtype":"U8","shape":[2,1],"data_offsets":[2,4]},"__metadata__":{},
                "a":{"dtype":"I16","shape":[],"data_offsets":[0,2]}})",
            "\x01\x02\x03\x04");
  const NamedTensors read = read_safetensors(file_);
  EXPECT_EQ(read.at("a").item<int>(), 0x0201);
  EXPECT_TRUE(read.at("b").equal(torch::tensor({{3}, {4}}, at::kByte)));
}

TEST_F(Safetensors, RefusesHeadersThatDoNotDescribeTheData) {
  for (const auto& [type, shape, offsets, reason] : {
           std::tuple("U8", "[9999999999]", "[0,9999999999]", "truncated"),
           std::tuple("U8", "[4294967296,4294967296]", "[0,0]", "does not match"),
           std::tuple("U8", "[-4]", "[4,0]", "malformed"),
           std::tuple("U8", "[3]", "[1,4]", "gap or overlap"),
           std::tuple("U8", "[3]", "[0,3]", "bytes follow"),
           std::tuple("F4", "[8]", "[0,4]", "unsupported type F4"),
       }) {
    write_raw(c10::str(R"({"a":{"dtype":")", type, R"(","shape":)", shape, R"(,"data_offsets":)",
                       offsets, "}}"),
              "data");
    EXPECT_THAT([&] { read_safetensors(file_); }, fails_with(reason));
  }
  write_file(file_, {"not a safetensors file"});
  EXPECT_THAT([&] { read_safetensors(file_); }, fails_with("16 MiB"));
}

TEST_F(Safetensors, RefusesAChangedByte) {
  write_safetensors(file_, {{"a", torch::ones(3)}});
  std::string bytes = read_file(file_, 999);
  bytes.back() ^= 1;
  write_file(file_, {bytes});
  EXPECT_THAT([&] { read_safetensors(file_); }, fails_with("corrupt"));
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  write_safetensors(file_, {{"a", torch::ones({2, 3})}});
  for (auto size = fs::file_size(file_); size-- > 0;) {
    fs::resize_file(file_, size);
    EXPECT_THAT([&] { read_safetensors(file_); }, fails_with("truncated")) << size;
  }
}

constexpr Format kFormat{.type = "toy", .version = 2};

void load_weights(const fs::path& folder, const torch::nn::Module& module) {
  restore(read_safetensors(folder / kWeightsFile), state_of(module), folder / kWeightsFile);
}

TEST_F(ModelFolder, RestoresParametersBuffersAndConfig) {
  torch::nn::BatchNorm1d saved(3);
  saved(torch::randn({4, 3}));
  saved->weight.detach().normal_();
  save_model(folder_, kFormat, {{"width", 3}}, state_of(*saved));

  torch::nn::BatchNorm1d loaded(read_json(folder_ / kConfigFile).at("width").get<int>());
  load_weights(folder_, *loaded);
  EXPECT_TRUE(loaded->weight.equal(saved->weight));
  EXPECT_TRUE(loaded->running_var.equal(saved->running_var));
  EXPECT_EQ(loaded->num_batches_tracked.item<int>(), 1);
}

TEST(Format, RefusesOtherTypesAndNewerVersions) {
  const auto opening = [](Format format) { return [=] { format.check(kFormat.stamp({})); }; };
  EXPECT_THAT(opening({"other", 2}), fails_with("model_type"));
  EXPECT_THAT(opening({"toy", 1}), fails_with("newer Tutti"));
  EXPECT_NO_THROW(opening({"toy", 3})());
}

TEST_F(ModelFolder, WeightsThatDoNotFitChangeNothing) {
  save_model(folder_, kFormat, {}, state_of(*torch::nn::Linear(2, 2)));
  torch::nn::Linear wider(3, 2);
  const torch::Tensor bias = wider->bias.clone();
  EXPECT_THAT([&] { load_weights(folder_, *wider); }, fails_with("'weight' has shape [2, 2]"));
  EXPECT_TRUE(wider->bias.equal(bias));
  torch::nn::Linear unbiased(torch::nn::LinearOptions(2, 2).bias(false));
  EXPECT_THAT([&] { load_weights(folder_, *unbiased); }, fails_with("'bias' is not part"));
}

}  // namespace
}  // namespace tutti::io
