#include "tutti/asr/internal/text.h"

#include <absl/strings/str_join.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/internal/tokens.h"

namespace tutti::asr::internal {
namespace {

using ::testing::ElementsAre;
using Words = std::vector<std::string>;

int64_t edits(std::span<const std::string> a, std::span<const std::string> b) {
  if (a.empty() || b.empty()) return std::ssize(a) + std::ssize(b);
  return std::min({edits(a.subspan(1), b) + 1, edits(a, b.subspan(1)) + 1,
                   edits(a.subspan(1), b.subspan(1)) + (a[0] == b[0] ? 0 : 1)});
}

TEST(WordErrors, MatchTheRecursiveDefinition) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto sentence = [&] {
      Words words(random() % 7);
      for (std::string& word : words) word = std::to_string(random() % 3);
      return words;
    };
    const Words said = sentence();
    const Words heard = sentence();
    WordErrors errors;
    errors.add(absl::StrJoin(said, " "), absl::StrJoin(heard, "  "));
    EXPECT_EQ(errors.errors, edits(said, heard)) << seed;
    EXPECT_EQ(errors.words, std::ssize(said));
  }
}

TEST(WordErrors, RateIsOverAllWordsNotAMeanOfClips) {
  WordErrors errors;
  EXPECT_EQ(errors.percent(), 0);
  errors.add("a", "b");
  errors.add("a b c", "a b c");
  EXPECT_EQ(errors.percent(), 25);
}

TEST(Tokens, CharactersAreCodePointsInAnyScript) {
  const Tokens tokens = Tokens::of_texts(TokenKind::kCharacters, {" é\u00A0\t中", "a"});
  EXPECT_THAT(tokens.symbols(), ElementsAre(" ", "a", "é", "中"));
  EXPECT_EQ(tokens.blank(), 4);
  EXPECT_THAT(tokens.encode("中  aé "), ElementsAre(3, 0, 1, 2));
  EXPECT_EQ(tokens.decode(std::vector<int64_t>{0, 3, 0, 0, 1, 2}), "中 aé");
  EXPECT_THROW(tokens.encode("b"), std::invalid_argument);
}

TEST(Tokens, WordsRoundTrip) {
  const Tokens tokens = Tokens::of_texts(TokenKind::kWords, {"two one", "", "one"});
  EXPECT_THAT(tokens.encode("two two one"), ElementsAre(1, 1, 0));
  EXPECT_EQ(tokens.decode(tokens.encode(" two  one")), "two one");
  EXPECT_EQ(tokens.decode(tokens.encode("")), "");
}

TEST(Tokens, WordsSuitOnlyASmallVocabularyHeardOften) {
  EXPECT_EQ(suitable_token_kind(Words(10, "yes no")), TokenKind::kWords);
  EXPECT_EQ(suitable_token_kind(Words(9, "yes no")), TokenKind::kCharacters);
  Words open;
  for (int i = 0; i < 2010; ++i) open.push_back(std::to_string(i % 201));
  EXPECT_EQ(suitable_token_kind(open), TokenKind::kCharacters);
}

}  // namespace
}  // namespace tutti::asr::internal
