#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "tutti/asr/internal/heads/ctc.h"
#include "tutti/asr/internal/heads/joint.h"
#include "tutti/asr/internal/heads/transducer_head.h"
#include "tutti/asr/internal/heads/transducer_search.h"
#include "tutti/device/sim.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/kernels/transducer_loss.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::asr::internal {
namespace {

using testing::close;
using testing::noise;
using torch::Tensor;
using Ids = std::vector<int64_t>;

// Adds up every path of `frames` classes out of three, by what it spells.
std::map<Ids, double> ctc_likelihoods(const Tensor& logits, int64_t frames) {
  const Tensor probabilities = logits.softmax(1);
  std::map<Ids, double> totals;
  for (int64_t code = 0; code < std::llround(std::pow(3, frames)); ++code) {
    Ids path;
    double probability = 1;
    for (int64_t t = 0, rest = code; t < frames; ++t, rest /= 3) {
      path.push_back(rest % 3);
      probability *= probabilities.accessor<double, 2>()[t][rest % 3];
    }
    path.erase(std::unique(path.begin(), path.end()), path.end());
    std::erase(path, 2);
    totals[path] += probability;
  }
  return totals;
}

auto likeliest(const std::map<Ids, double>& all) {
  return *std::ranges::max_element(all, {}, [](const auto& item) { return item.second; });
}

TEST(Ctc, LossMatchesTheSumOverAllPaths) {
  torch::manual_seed(0);
  const Tensor logits = noise({3, 5, 3});
  const Tensor expected =
      torch::tensor({ctc_likelihoods(logits[0], 5)[{0, 0, 1}], ctc_likelihoods(logits[1], 3)[{1}],
                     ctc_likelihoods(logits[2], 2)[{}]},
                    torch::kDouble);
  const Tensor targets = torch::tensor({{0, 0, 1}, {1, 0, 0}, {0, 0, 0}});
  EXPECT_TRUE(close(ctc_losses(logits, {5, 3, 2}, targets, {3, 1, 0}), -expected.log()));
}

TEST(Ctc, MinFramesIsWhereATargetBecomesPossible) {
  const Tensor logits = torch::zeros({5, 3}, torch::kDouble);
  for (const Ids& target : {Ids{0}, Ids{0, 1, 0}, Ids{1, 1, 0}, Ids{0, 0, 0}}) {
    EXPECT_TRUE(ctc_likelihoods(logits, ctc_min_frames(target)).contains(target));
    EXPECT_FALSE(ctc_likelihoods(logits, ctc_min_frames(target) - 1).contains(target));
  }
}

TEST(Ctc, AnImpossibleTargetAddsNothing) {
  const Tensor logits = torch::ones({1, 2, 3}, torch::requires_grad());
  const Tensor loss = ctc_losses(logits, {2}, torch::tensor({{1, 1}}), {2}).sum();
  loss.backward();
  EXPECT_EQ(loss.item<float>(), 0);
  EXPECT_TRUE(logits.grad().equal(torch::zeros_like(logits)));
}

TEST(Ctc, SearchesMergeRepeatsButNotAcrossABlankAndGiveTimes) {
  const Tensor logits =
      9 * torch::one_hot(torch::tensor({{2, 1, 1, 2, 1, 0, 0, 1}})).to(torch::kFloat);
  for (const int64_t beam : {1, 4}) {
    const Hypothesis heard = ctc_search(logits, {7}, beam)[0];
    EXPECT_EQ(heard.tokens, (Ids{1, 1, 0}));
    EXPECT_EQ(heard.frames, (Ids{1, 4, 5}));
    EXPECT_EQ(ctc_search(logits * NAN, {7}, beam).size(), 1);
  }
}

TEST(Ctc, AWideBeamFindsTheLikeliestText) {
  torch::manual_seed(0);
  const Tensor logits = noise({21, 6, 3});
  Ids frames;
  for (int64_t row = 0; row < 21; ++row) frames.push_back(row % 7);
  const std::vector<Hypothesis> heard = ctc_search(logits, frames, 128);
  for (int64_t row = 0; row < 21; ++row) {
    const auto [tokens, probability] = likeliest(ctc_likelihoods(logits[row], frames[row]));
    EXPECT_EQ(heard[row].tokens, tokens) << row;
    EXPECT_NEAR(heard[row].log_probability, std::log(probability), 1e-5);
  }
}

// Two tokens, and weights large enough that it has opinions.
std::shared_ptr<TransducerHeadImpl> random_head(int64_t classes = 3,
                                                const TransducerDesign& design = {}) {
  torch::manual_seed(0);
  auto head = std::make_shared<TransducerHeadImpl>(
      TransducerOptions{
          .encoder = {.width = 4, .dropout = 0}, .classes = classes, .decoder_width = 6},
      design);
  for (const Tensor& weight : head->parameters()) weight.detach().normal_();
  return head;
}

Tensor as_row(const Ids& tokens) { return torch::tensor(tokens, torch::kLong).unsqueeze(0); }

class TransducerHead : public testing::OnDevices {};
TUTTI_ON_DEVICES(TransducerHead, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(TransducerHead, LossInPiecesEqualsThatOfTheWholeJoint) {
  const int64_t classes = 3000;
  const Ids frames = {150, 0, 7};
  const Ids lengths = {4, 2, 0};
  ASSERT_GT(150 * 5 * classes, 2 * kJointPieceValues);
  for (const TransducerDesign& design :
       {TransducerDesign(),
        TransducerDesign{.layers = 2, .relu = true, .moves = {.durations = {0, 1, 3}}}}) {
    const auto whole = random_head(classes, design);
    const auto pieces = random_head(classes, design);
    whole->to(torch::kDouble);
    pieces->to(first_device(), torch::kDouble);
    const Tensor encoded = noise({3, 151, 4}).requires_grad_();
    const Tensor moved = encoded.detach().to(first_device()).requires_grad_();
    const Tensor targets =
        torch::tensor({{5, 9, 9, 2, -1}, {1, 0, -1, -1, -1}, {-1, -1, -1, -1, -1}});
    const Tensor expected = kernels::transducer_loss(
        whole->logits(encoded, targets, lengths), targets, torch::tensor(frames),
        torch::tensor(lengths), -1, design.moves.durations);
    const Tensor actual = pieces->loss(moved, frames, targets.to(first_device()), lengths);
    expected.backward(torch::arange(1, 4, expected.options()));
    actual.backward(torch::arange(1, 4, actual.options()));
    EXPECT_TRUE(close(actual, expected));
    EXPECT_TRUE(close(moved.grad(), encoded.grad()));
    EXPECT_TRUE(testing::same_gradients(*pieces, *whole));
  }
}

class TransducerLaunches : public testing::OnDevices {};
TUTTI_ON_DEVICES(TransducerLaunches, testing::Hardware::kSim);

// Without the predictor, whose LSTM a simulated device takes step by step.
TEST_P(TransducerLaunches, TheJointAndTheLatticeOf64ClipsTakeAtMost100) {
  Ids frames, lengths;
  for (int64_t row = 0; row < 64; ++row) {
    frames.push_back(1 + row % 3);
    lengths.push_back(row % 2);
  }
  const auto leaf = [&](at::IntArrayRef sizes) {
    return noise(sizes).to(first_device(), torch::kFloat).requires_grad_();
  };
  const Tensor heard = leaf({64, 3, 4}), predicted = leaf({64, 2, 4}), weight = leaf({1025, 4}),
               bias = leaf({1025});
  const auto on_device = [&](const Ids& values) {
    return torch::tensor(values).to(first_device());
  };
  const Tensor labels = on_device(Ids(128, 1)).view({64, 2}), frame_counts = on_device(frames),
               label_counts = on_device(lengths);
  device::sim::reset();
  ops::lattice_loss(joint_moves(heard, predicted, weight, bias, labels, frames, lengths),
                    frame_counts, label_counts)
      .sum()
      .backward();
  std::cout << "The transducer's loss: " << device::sim::counters().launches << " launches\n";
  EXPECT_LE(device::sim::counters().launches, 100);
  EXPECT_EQ(device::sim::counters().host_waits, 0);
}

TEST_P(TransducerHead, BatchedGreedySearchFollowsTheLogits) {
  const torch::NoGradGuard no_grad;
  const auto reference = random_head(4);
  const auto head = random_head(4);
  head->to(first_device());
  const Tensor encoded = torch::randn({8, 7, 4});
  const Ids frames = {7, 0, 1, 2, 3, 4, 5, 6};
  const std::vector<Hypothesis> heard = head->decode(encoded.to(first_device()), frames, 1);
  for (int64_t row = 0; row < 8; ++row) {
    Hypothesis expected;
    for (int64_t t = 0; t < frames[row];) {
      const int64_t u = std::ssize(expected.tokens);
      const Tensor logits =
          reference->logits(encoded.narrow(0, row, 1), as_row(expected.tokens), {u});
      const auto best = logits[0][t][u].argmax().item<int64_t>();
      if (best == 3 || std::ranges::count(expected.frames, t) == MoveRules().most_tokens_in_frame) {
        ++t;
      } else {
        expected.tokens.push_back(best);
        expected.frames.push_back(t);
      }
    }
    EXPECT_EQ(heard[row].tokens, expected.tokens) << row;
    EXPECT_EQ(heard[row].frames, expected.frames) << row;
  }
}

TEST(TransducerSearch, AWideBeamFindsTheLikeliestText) {
  const torch::NoGradGuard no_grad;
  const auto head = random_head();
  const Tensor encoded = torch::randn({12, 3, 4});
  const Ids frames(12, 3);
  std::vector<std::map<Ids, double>> likelihoods(12);
  // Every text of up to six tokens: the binary digits after a leading one.
  for (int64_t code = 1; code < 128; ++code) {
    Ids tokens;
    for (int64_t rest = code; rest > 1; rest /= 2) tokens.push_back(rest % 2);
    const Tensor losses =
        head->loss(encoded, frames, as_row(tokens).expand({12, -1}), Ids(12, std::ssize(tokens)));
    for (int64_t row = 0; row < 12; ++row) likelihoods[row][tokens] = -losses[row].item<double>();
  }
  const std::vector<Hypothesis> heard = head->decode(encoded, frames, 128);
  for (int64_t row = 0; row < 12; ++row) {
    const auto [tokens, log_probability] = likeliest(likelihoods[row]);
    EXPECT_EQ(heard[row].tokens, tokens) << row;
    EXPECT_NEAR(heard[row].log_probability, log_probability, 1e-4) << row;
  }
}

MoveScorer by_frame_alone(const Tensor& scores) {
  return [scores](const std::vector<SearchMove>& moves) {
    Ids frames;
    for (const SearchMove& move : moves) frames.push_back(move.frame);
    return scores.index_select(0, torch::tensor(frames));
  };
}

TEST(TransducerSearch, MovesJumpByTheirLikeliestDurationAndABlankByAtLeastOne) {
  // Columns: one token, the blank, and the durations 0 and 2.
  const Tensor by_frame = torch::tensor({{0.1F, 0.9F, 0.6F, 0.4F},
                                         {0.9F, 0.1F, 0.4F, 0.6F},
                                         {0.9F, 0.1F, 0.4F, 0.6F},
                                         {0.1F, 0.9F, 0.4F, 0.6F}})
                              .log();
  for (const int64_t beam : {1, 16}) {
    const Hypothesis heard =
        transducer_search({4}, 1, beam, by_frame_alone(by_frame), {.durations = {0, 2}})[0];
    EXPECT_EQ(heard.tokens, Ids{0});
    EXPECT_EQ(heard.frames, Ids{1});
    EXPECT_EQ(heard.durations, Ids{2});
  }
}

TEST(Hotwords, WinWhereTheyAreNearlyHeardAndNowhereElse) {
  const Tokens tokens = Tokens::of_texts(TokenKind::kCharacters, {"abcdeiklnoptuxz "});
  const Hotwords hotwords(tokens, {"Kolix", "ze Pa", "Quux"});
  EXPECT_THAT(hotwords.unspelt(), ::testing::ElementsAre("Quux"));
  const int64_t blank = tokens.classes() - 1;
  // A frame for each letter, in which any other class is so many nats behind.
  const auto hear = [&](const std::string& said, bool with_ctc, double lead = 4) {
    const Tensor scores = (lead * torch::one_hot(torch::tensor(tokens.encode(said)), blank + 1))
                              .to(torch::kFloat)
                              .log_softmax(1);
    const int64_t frames = scores.size(0);
    const Tensor with_duration = torch::constant_pad_nd(scores, {0, 1});
    const Hypothesis heard =
        with_ctc ? ctc_search(scores.unsqueeze(0), {frames}, {1, &hotwords})[0]
                 : transducer_search({frames}, blank, {1, &hotwords}, by_frame_alone(with_duration),
                                     {.durations = {1}})[0];
    std::string text;
    for (const SpeltWord& word : tokens.decode(heard.tokens, heard.matches))
      text += word.text + "|";
    return text;
  };
  for (const bool with_ctc : {true, false}) {
    EXPECT_EQ(hear("at colix node", with_ctc), "at|Kolix|node|");
    EXPECT_EQ(hear("at colix node", with_ctc, /*lead=*/8), "at|colix|node|");
    EXPECT_EQ(hear("ze pa kolix", with_ctc), "ze|Pa|Kolix|");
    EXPECT_EQ(hear("a bold cat ate nice kit", with_ctc), "a|bold|cat|ate|nice|kit|");
    EXPECT_EQ(hear("an akolixe", with_ctc).find("aKolix"), std::string::npos);
  }
}

TEST(TransducerLoss, MatchesTorchaudio) {
  io::NamedTensors golden = io::read_safetensors("asr/testdata/rnnt_loss.safetensors");
  const Tensor logits = golden["logits"].requires_grad_();
  const Tensor losses =
      kernels::transducer_loss(logits, golden["targets"], golden["frames"], golden["lengths"]);
  losses.sum().backward();
  EXPECT_TRUE(close(losses, golden["losses"], 1e-5));
  EXPECT_TRUE(close(logits.grad(), golden["gradient"], 1e-4));
}

TEST_P(TransducerHead, TheLossWithDurationsMatchesTransformersInFloat64) {
  io::NamedTensors golden = io::read_safetensors("asr/testdata/tdt_loss.safetensors");
  const Tensor logits = golden["logits"].to(first_device()).requires_grad_();
  const Tensor losses =
      kernels::transducer_loss(logits, golden["targets"].to(first_device()), golden["frames"],
                               golden["lengths"], -1, {0, 1, 2, 3, 4});
  losses.sum().backward();
  EXPECT_TRUE(close(losses, golden["losses"], 1e-10));
  EXPECT_TRUE(close(logits.grad(), golden["gradient"], 1e-10));
}

}  // namespace
}  // namespace tutti::asr::internal
