#include "tutti/asr/internal/tokens.h"

#include <absl/strings/str_join.h>

#include <cstddef>
#include <set>
#include <stdexcept>
#include <utility>

#include "tutti/asr/internal/text.h"

namespace tutti::asr::internal {
namespace {

std::vector<std::string> split(TokenKind kind, std::string_view text) {
  std::vector<std::string> words = split_words(text);
  if (kind == TokenKind::kWords) return words;
  std::vector<std::string> characters;
  for (const char byte : absl::StrJoin(words, " ")) {
    const bool continues = (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
    if (!continues || characters.empty()) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

}  // namespace

std::string_view token_kind_name(TokenKind kind) {
  return kind == TokenKind::kWords ? "words" : "characters";
}

TokenKind parse_token_kind(std::string_view name) {
  for (const TokenKind kind : {TokenKind::kCharacters, TokenKind::kWords}) {
    if (name == token_kind_name(kind)) return kind;
  }
  throw std::invalid_argument("unknown kind of tokens '" + std::string(name) +
                              "': use characters or words");
}

TokenKind suitable_token_kind(const std::vector<std::string>& texts) {
  size_t said = 0;
  std::set<std::string> distinct;
  for (const std::string& text : texts) {
    const std::vector<std::string> words = split_words(text);
    said += words.size();
    distinct.insert(words.begin(), words.end());
  }
  const bool closed = distinct.size() <= 200 && said >= 10 * distinct.size();
  return closed ? TokenKind::kWords : TokenKind::kCharacters;
}

Tokens::Tokens(TokenKind kind, std::vector<std::string> symbols)
    : kind_(kind), symbols_(std::move(symbols)) {
  if (symbols_.size() > kMaxSymbols) {
    throw std::invalid_argument("the texts have " + std::to_string(symbols_.size()) + " distinct " +
                                std::string(token_kind_name(kind)) + "; the limit is " +
                                std::to_string(kMaxSymbols));
  }
  for (size_t id = 0; id < symbols_.size(); ++id) ids_.emplace(symbols_[id], id);
}

Tokens Tokens::of_texts(TokenKind kind, const std::vector<std::string>& texts) {
  std::set<std::string> symbols;
  for (const std::string& text : texts) {
    for (std::string& symbol : split(kind, text)) symbols.insert(std::move(symbol));
  }
  return {kind, {symbols.begin(), symbols.end()}};
}

std::vector<int64_t> Tokens::encode(std::string_view text) const {
  std::vector<int64_t> ids;
  for (const std::string& symbol : split(kind_, text)) {
    const auto found = ids_.find(symbol);
    if (found == ids_.end()) throw std::invalid_argument("there is no token '" + symbol + "'");
    ids.push_back(found->second);
  }
  return ids;
}

std::string Tokens::decode(std::span<const int64_t> ids) const {
  std::string text;
  for (const int64_t id : ids) {
    text.append(symbols_.at(id)).append(kind_ == TokenKind::kWords ? " " : "");
  }
  return absl::StrJoin(split_words(text), " ");
}

}  // namespace tutti::asr::internal
