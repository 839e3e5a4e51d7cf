#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/text/pieces.h"

// Maps text to a model's classes and back. The tokens are characters, whole words or
// SentencePiece's pieces.
namespace tutti::asr::internal {

enum class TokenKind { kCharacters, kWords, kPieces };

std::string_view token_kind_name(TokenKind kind);

// The inverse of token_kind_name.
std::optional<TokenKind> parse_token_kind(std::string_view name);

// Words if the texts have at most 200 distinct ones, each said 10 times on average: such a
// vocabulary is closed, and whole words are learnt faster. Otherwise characters.
TokenKind suitable_token_kind(const std::vector<std::string>& texts);

// A word, and where its first and last tokens stand among those decoded. Punctuation at its end
// does not count as the last, since a model may emit that long after the word.
struct SpeltWord {
  std::string text;
  size_t first = 0;
  size_t last = 0;
};

// Maps normalize_nfc() text to token ids and back. A character is a code point; the space is one
// too. Thread-safe.
class Tokens {
 public:
  static constexpr size_t kMaxSymbols = 65535;

  Tokens() = default;
  // Pieces given this way are taken for byte-pair merges, in order. Throws std::runtime_error if
  // there are too many symbols.
  Tokens(TokenKind kind, std::vector<std::string> symbols);
  explicit Tokens(const PieceModel& model);

  // Every character or word in the texts, in sorted order, or up to `pieces` pieces.
  static Tokens of_texts(TokenKind kind, const std::vector<std::string>& texts,
                         int64_t pieces = 1024);

  // Whether it has tokens for all of the text.
  bool spells(std::string_view text) const;
  // What it lacks becomes the unknown piece or, if there is none, is left out.
  std::vector<int64_t> encode(std::string_view text) const;
  // The tokens of each of `matches`, which are in order, give way to its text.
  std::vector<SpeltWord> decode(std::span<const int64_t> ids,
                                std::span<const Match> matches = {}) const;
  // With a space where it begins a word. It may be only part of a character's bytes.
  std::string text_of(int64_t id) const;

  TokenKind kind() const { return kind_; }
  const std::vector<std::string>& symbols() const { return symbols_; }
  const std::optional<PieceModel>& model() const { return model_; }
  int64_t classes() const { return static_cast<int64_t>(symbols_.size()) + 1; }

 private:
  // With `unknown_` for what it lacks.
  std::vector<int64_t> look_up(std::string_view text) const;
  std::vector<std::string> merge_pairs(const std::string& word) const;

  TokenKind kind_ = TokenKind::kCharacters;
  std::vector<std::string> symbols_;
  std::map<std::string, int64_t> ids_;
  int64_t unknown_ = -1;
  std::optional<PieceModel> model_;
};

}  // namespace tutti::asr::internal
