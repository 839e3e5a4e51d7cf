#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::asr::internal {

enum class TokenKind { kCharacters, kWords };

std::string_view token_kind_name(TokenKind kind);

// The inverse of token_kind_name. Throws std::invalid_argument for other names.
TokenKind parse_token_kind(std::string_view name);

// Words if the texts have at most 200 distinct ones, each said 10 times on average: such a
// vocabulary is closed, and whole words are learnt faster. Otherwise characters.
TokenKind suitable_token_kind(const std::vector<std::string>& texts);

// Maps UTF-8 text to token ids and back. A character is a code point; the space is one too.
class Tokens {
 public:
  static constexpr size_t kMaxSymbols = 65535;

  Tokens() = default;
  // Throws std::invalid_argument if there are too many symbols.
  Tokens(TokenKind kind, std::vector<std::string> symbols);

  // Every symbol in the texts, in sorted order.
  static Tokens of_texts(TokenKind kind, const std::vector<std::string>& texts);

  // Throws std::invalid_argument for a symbol that it lacks.
  std::vector<int64_t> encode(std::string_view text) const;

  // Words with single spaces between them.
  std::string decode(std::span<const int64_t> ids) const;

  TokenKind kind() const { return kind_; }
  const std::vector<std::string>& symbols() const { return symbols_; }
  int64_t blank() const { return static_cast<int64_t>(symbols_.size()); }

 private:
  TokenKind kind_ = TokenKind::kCharacters;
  std::vector<std::string> symbols_;
  std::map<std::string, int64_t> ids_;
};

}  // namespace tutti::asr::internal
