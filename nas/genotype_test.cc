#include "tutti/nas/genotype.h"

#include <absl/strings/str_replace.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <string>

#include "tutti/internal/io/json.h"
#include "tutti/nas/architecture.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/network.h"
#include "tutti/tests/support/checks.h"

namespace tutti::nas {
namespace {

constexpr const char* kPrinted =
    "Genotype(normal=[('sep_conv_3x3', 0), ('skip_connect', 1)], normal_concat=range(2, 3), "
    "reduce=[('max_pool_3x3', 1), ('dil_conv_5x5', 1)], reduce_concat=[2])";

Genotype printed() {
  return {{{{Op::kSepConv3x3, 0}, {Op::kSkipConnect, 1}}, {2}},
          {{{Op::kMaxPool3x3, 1}, {Op::kDilConv5x5, 1}}, {2}}};
}

TEST(Genotype, SurvivesBothTextForms) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Genotype genotype = random_genotype({.nodes = static_cast<int64_t>(1 + seed % 6)}, seed);
    EXPECT_EQ(parse_genotype(to_json_text(genotype)), genotype);
    EXPECT_EQ(parse_genotype(to_darts_text(genotype)), genotype);
  }
}

TEST(Genotype, IsReadAsPeopleSaveIt) {
  const auto with = [](const char* from, const char* to) {
    return absl::StrReplaceAll(kPrinted, {{from, to}});
  };
  std::string wide = "\xFF\xFE";
  for (const char c : to_json_text(printed())) wide += {c, '\0'};
  for (const std::string& text :
       {std::string(kPrinted), wide, "\xEF\xBB\xBF" + to_json_text(printed()), with("'", "\""),
        with("'", "\u2019"), with(", ", ",  # why\r\n\t"), with(")]", "),]"), with("=", " = "),
        with(" 1)", " np.int64(1))"),
        std::string(kPrinted) + "  # " + to_darts_text(darts_v2()) + "\n#" +
            to_darts_text(darts_v2()),
        "12/25 genotype = " + to_darts_text(darts_v2()) +
            "\nepoch 1\n12/25 genotype = " + kPrinted + "\ntrain 000"}) {
    EXPECT_EQ(parse_genotype(text), printed()) << text;
  }
}

TEST(Genotype, AnInvalidOneIsRefusedWithItsCause) {
  const auto error = [](const std::string& text, const char* from, const char* to) {
    return testing::error_of([&] { parse_genotype(absl::StrReplaceAll(text, {{from, to}})); });
  };
  using testing::says;
  EXPECT_THAT(error(kPrinted, "('dil_conv_5x5'", "\n('conv_7x1'"),
              says("line 2", "'conv_7x1'", "sep_conv_5x5"));
  EXPECT_THAT(error(kPrinted, "connect', 1", "connect', 2"),
              says("normal[1] reads state 2", "0 to 1"));
  EXPECT_THAT(error(kPrinted, "skip_connect", "none"), says("normal[1] is none"));
  EXPECT_THAT(error(kPrinted, ", ('skip_connect', 1)", ""), says("normal has 1 inputs"));
  EXPECT_THAT(error(kPrinted, "[2])", "[7])"), says("reduce_concat has 7"));
  EXPECT_THAT(error(kPrinted, ", reduce_concat=[2]", ""), says("reduce_concat is missing"));
  EXPECT_THAT(error(kPrinted, "[2])", "[2"), says("the text ends"));
  EXPECT_THAT(error(kPrinted, "2, 3", "2, 2000000000"), says("range(2, 6)"));
  const std::string json = to_json_text(printed());
  EXPECT_THAT(error(json, "version\": 1", "version\": 2"), says("format_version is 2", "newer"));
  EXPECT_THAT(error(json, "3x3\", 0", "3x3\""), says("normal[0] must be"));
  EXPECT_THAT(error(json, "}", ""), says("not JSON"));
  EXPECT_THAT(testing::error_of([] { read_genotype("absent.json"); }), says("absent.json"));
}

TEST(Genotype, RandomOnesCoverTheSpaceEvenly) {
  const SearchSpace space{.nodes = 2, .ops = {Op::kNone, Op::kSkipConnect, Op::kMaxPool3x3}};
  torch::Tensor sum = torch::zeros({5, 3});
  for (uint64_t seed = 0; seed < 2000; ++seed)
    sum += one_hot(space, random_genotype(space, seed)).reduce.op_weights;
  const torch::Tensor edges = torch::tensor({1.0, 1.0, 2.0 / 3, 2.0 / 3, 2.0 / 3}, torch::kFloat);
  EXPECT_TRUE(testing::close(sum / 2000, edges.outer(torch::tensor({0.0F, 0.5F, 0.5F})), 0.05));
}

TEST(Derive, KeepsTheTwoStrongestEdgesAndIgnoresNone) {
  const SearchSpace space{.nodes = 2, .ops = {Op::kNone, Op::kSkipConnect, Op::kSepConv3x3}};
  CellWeights cell{
      torch::tensor({{.8, .15, .05}, {.1, .2, .7}, {.9, .06, .04}, {.2, .3, .5}, {.0, .6, .4}})};
  const NodeInput skip0{Op::kSkipConnect, 0}, conv1{Op::kSepConv3x3, 1}, skip2{Op::kSkipConnect, 2};
  EXPECT_EQ(derive(space, {cell, cell}).normal,
            (CellGenotype{{skip0, conv1, conv1, skip2}, {2, 3}}));
  cell.edge_norms = torch::tensor({.5, .5, .9, .09, .01});
  EXPECT_EQ(derive(space, {cell, cell}).reduce,
            (CellGenotype{{skip0, conv1, skip0, conv1}, {2, 3}}));
}

TEST(EdgeSoftmax, SumsToOneOverEachNodesEdges) {
  const torch::Tensor sums = edge_softmax({}, torch::randn({14})).cumsum(0);
  EXPECT_TRUE(testing::close(sums.index_select(0, torch::tensor({1, 4, 8, 13})),
                             torch::arange(1.0, 5.0), 1e-6));
}

TEST(StoredFiles, OfFormatVersion1Open) {
  const Genotype genotype = read_genotype("nas/testdata/version1/genotype.json");
  Network network = load_network("nas/testdata/version1");
  EXPECT_EQ(network->genotype(), genotype);
  const io::Json images = io::read_json("nas/testdata/version1/config.json")["images"];
  const internal::ImageSet set = internal::read_images({}, internal::Part::kTest, 0);
  const torch::Tensor pixels = set.pixels.permute({0, 3, 1, 2}) / 255;
  const torch::Tensor logits = network->forward((pixels - images["mean"][0].get<double>()) /
                                                images["deviation"][0].get<double>());
  EXPECT_NEAR(
      100.0 * logits.argmax(1).eq(set.labels).sum().item<int>() / set.size(),
      io::read_json("nas/testdata/version1/last_epoch.json")["valid_accuracy"].get<double>(), 0.2);
}

}  // namespace
}  // namespace tutti::nas
