#include "tutti/asr/internal/text/unicode.h"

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

#include "tutti/asr/internal/text/restyle.h"
#include "tutti/asr/internal/text/scoring.h"
#include "tutti/asr/internal/text/tokens.h"
#include "tutti/asr/transcript.h"

namespace tutti::asr::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using Words = std::vector<std::string>;

int64_t edits(std::span<const std::string> a, std::span<const std::string> b) {
  if (a.empty() || b.empty()) return std::ssize(a) + std::ssize(b);
  if (a[0] == b[0]) return edits(a.subspan(1), b.subspan(1));
  return 1 + std::min({edits(a.subspan(1), b), edits(a, b.subspan(1)),
                       edits(a.subspan(1), b.subspan(1))});
}

std::string round_trip(const Tokens& tokens, const std::string& text) {
  Words words;
  for (const SpeltWord& word : tokens.decode(tokens.encode(text))) words.push_back(word.text);
  return absl::StrJoin(words, " ");
}

TEST(Score, MatchesTheRecursiveDefinition) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto sentence = [&] {
      Words words(random() % 7);
      for (std::string& word : words) word = std::to_string(random() % 3);
      return absl::StrJoin(words, " ");
    };
    const std::string said = sentence();
    const std::string heard = sentence();
    Score score;
    score.add(said, "  " + heard);
    EXPECT_EQ(score.word_errors(), edits(split_words(said), split_words(heard))) << seed;
    EXPECT_EQ(score.character_errors, edits(split_characters(said), split_characters(heard)));
    EXPECT_EQ(score.words, std::ssize(split_words(said)));
    EXPECT_EQ(score.words - score.deletions + score.insertions, std::ssize(split_words(heard)));
  }
}

TEST(Score, RateIsOverAllWordsNotAMeanOfClips) {
  Score score;
  EXPECT_EQ(score.wer(), 0);
  score.add("a", "b");
  score.add("a b c", "a b c");
  EXPECT_EQ(score.wer(), 25);
}

TEST(Score, IgnoresCaseAndPunctuationInAnyScriptUnlessExact) {
  for (const bool exact : {false, true}) {
    Score score;
    score.add("«Don’t, ÉMILE!» ПРИВЕТ 你好。 well-known",
              "don't e\u0301mile привет 你好 well known", exact);
    EXPECT_EQ(score.word_errors(), exact ? 6 : 0);
  }
}

TEST(Score, ShowsTheAlignment) {
  EXPECT_EQ(show_alignment(Score().add("the café is open now", "the cat is now too", true)),
            "  said:  the café is open now\n"
            "  heard: the cat  is now  too\n"
            "             S       S    S\n");
  EXPECT_EQ(show_alignment(Score().add("a b c", "b c dd")),
            "  said:  a b c **\n  heard: * b c dd\n         D     I\n");
}

TEST(Tokens, CharactersAreCodePointsInAnyScript) {
  const Tokens tokens =
      Tokens::of_texts(TokenKind::kCharacters, {normalize_nfc(" e\u0301\u00A0\t中"), "a"});
  EXPECT_THAT(tokens.symbols(), ElementsAre(" ", "a", "é", "中"));
  EXPECT_THAT(tokens.encode("中 aé"), ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(tokens.decode(std::vector<int64_t>{0, 3, 0, 0, 1, 2}),
              ElementsAre(FieldsAre("中", 1, 1), FieldsAre("aé", 4, 5)));
  EXPECT_FALSE(tokens.spells("b"));
}

TEST(Tokens, EveryKindRoundTrips) {
  const Words texts = {"the cat sat", "", "The 猫 sat on the mat."};
  for (const TokenKind kind : {TokenKind::kCharacters, TokenKind::kWords, TokenKind::kPieces}) {
    const Tokens tokens = Tokens::of_texts(kind, texts, 24);
    for (const std::string& text : texts) EXPECT_EQ(round_trip(tokens, text), text);
    EXPECT_FALSE(tokens.spells("the dog"));
  }
}

TEST(Tokens, PiecesAloneEncodeAsTheirSentencePieceModelDoes) {
  const Words texts = {"she sells sea shells", "the shells she sells are sea shells",
                       "so she says"};
  const Tokens learnt = Tokens::of_texts(TokenKind::kPieces, texts, 25);
  EXPECT_EQ(learnt.symbols().size(), 25);
  EXPECT_EQ(Tokens::of_texts(TokenKind::kPieces, texts, 25).model()->bytes(),
            learnt.model()->bytes());
  const Tokens bare(TokenKind::kPieces, learnt.symbols());
  for (const char* text : {"she sells", "these are shy seals", "x sea"}) {
    EXPECT_EQ(bare.encode(text), learnt.encode(text)) << text;
  }
  EXPECT_THAT([&] { Tokens::of_texts(TokenKind::kPieces, texts, 3); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("--vocab_size")));
  EXPECT_THROW(PieceModel("junk"), std::runtime_error);
}

TEST(Tokens, BytePiecesJoinIntoValidText) {
  const Tokens tokens(TokenKind::kPieces, {"<unk>", "▁a", "<0xC3>", "<0xA9>"});
  EXPECT_THAT(tokens.decode(std::vector<int64_t>{1, 2, 3, 0, 1, 2}),
              ElementsAre(FieldsAre("aé", 0, 2), FieldsAre("a\uFFFD", 4, 5)));
}

TEST(Tokens, WordsSuitOnlyASmallVocabularyHeardOften) {
  EXPECT_EQ(suitable_token_kind(Words(10, "yes no")), TokenKind::kWords);
  EXPECT_EQ(suitable_token_kind(Words(9, "yes no")), TokenKind::kCharacters);
  Words open;
  for (int i = 0; i < 2010; ++i) open.push_back(std::to_string(i % 201));
  EXPECT_EQ(suitable_token_kind(open), TokenKind::kCharacters);
}

TEST(Transcript, HasAJsonAndASubtitleForm) {
  const Transcript transcript{
      .words = {{"one", 0.04, 0.2}, {"two", 0.5, 0.6}, {"é", 3661.5, 3661.7}}, .seconds = 3662};
  EXPECT_EQ(transcript.srt(),
            "1\n00:00:00,040 --> 00:00:01,100\none two\n\n"
            "2\n01:01:01,500 --> 01:01:02,000\né\n\n");
  EXPECT_THAT(
      transcript.json("a\"\xFF"),
      ::testing::StartsWith(R"({"path":"a\"\\xff","seconds":3662.0,"text":"one two é",)"
                            R"("words":[{"word":"one","start":0.04,"end":0.2,"confidence":1.0},)"));
}

TEST(Transcript, WebVttKeepsTextAsText) {
  const Transcript transcript{.words = {{"<b>R&D", 0, 1}, {"-->\n\nx", 1, 2}}, .seconds = 2};
  EXPECT_EQ(transcript.vtt(),
            "WEBVTT\n\n00:00:00.000 --> 00:00:02.000\n&lt;b&gt;R&amp;D --&gt;  x\n\n");
}

TEST(Restyle, TakesCaseAndPunctuationFromTheModelAndWordsFromTheTexts) {
  EXPECT_THAT(restyle({"yes it's in pittsburgh", "go to pittsburgh now", "stop"},
                      {"Yes, it's in Pittsburgh.", "No to pits burg now!", ""}),
              ElementsAre("Yes, it's in Pittsburgh.", "Go to Pittsburgh now!", "stop"));
  const Tokens cased = Tokens::of_texts(TokenKind::kCharacters, {"Aa."}),
               plain = Tokens::of_texts(TokenKind::kCharacters, {"a"});
  EXPECT_TRUE(needs_style({"a a"}, cased));
  EXPECT_FALSE(needs_style({"a a"}, plain));
  EXPECT_FALSE(needs_style({"a a", "A a."}, cased));
  EXPECT_TRUE(needs_lower_case({"A A"}, plain));
  EXPECT_FALSE(needs_lower_case({"A a"}, plain));
}

TEST(Transcript, SubtitlesHoldNoMarkup) {
  const auto cue = [](const std::string& word) {
    const std::string srt = Transcript{.words = {{word, 0, 1}}, .seconds = 1}.srt();
    return srt.substr(std::string("1\n00:00:00,000 --> 00:00:01,000\n").size());
  };
  EXPECT_EQ(cue("<i>a</i>"), "<\u2060i>a<\u2060/i>\n\n");
  EXPECT_EQ(cue("a--->b"), "a---\u2060>b\n\n");
  EXPECT_EQ(cue("&lt;"), "&\u2060lt;\n\n");
  EXPECT_EQ(cue("{\\an8}\\N"), "{\u2060\\\u2060an8}\\\u2060N\n\n");
  EXPECT_EQ(cue("R&D>1"), "R&D>1\n\n");
}

}  // namespace
}  // namespace tutti::asr::internal
