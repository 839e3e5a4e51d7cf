#include "tutti/asr/internal/text/tokens.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>
#include <utility>

#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

constexpr std::array<std::string_view, 3> kKindNames = {"characters", "words", "pieces"};

// SentencePiece's stand-in for the space before a word.
constexpr const char* kWordStart = "\u2581";

std::vector<std::string> split(TokenKind kind, std::string_view text) {
  return kind == TokenKind::kCharacters ? split_characters(text) : split_words(text);
}

std::string bytes_of_piece(const std::string& piece) {
  if (piece == "<unk>" || piece == "<s>" || piece == "</s>" || piece == "<pad>") return "";
  // Such as <|nospeech|>.
  if (piece.starts_with("<|") && piece.ends_with("|>")) return "";
  int byte = 0;
  if (piece.size() == 6 && piece.starts_with("<0x") &&
      absl::SimpleHexAtoi(piece.substr(3, 2), &byte)) {
    return {static_cast<char>(byte)};
  }
  return absl::StrReplaceAll(piece, {{kWordStart, " "}});
}

}  // namespace

std::string_view token_kind_name(TokenKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

std::optional<TokenKind> parse_token_kind(std::string_view name) {
  const auto found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<TokenKind>(found - kKindNames.begin());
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
    throw std::runtime_error("there are " + std::to_string(symbols_.size()) + " distinct " +
                             std::string(token_kind_name(kind)) + "; the limit is " +
                             std::to_string(kMaxSymbols));
  }
  for (size_t id = 0; id < symbols_.size(); ++id) ids_.emplace(symbols_[id], id);
  if (kind == TokenKind::kPieces && ids_.contains("<unk>")) unknown_ = ids_["<unk>"];
}

Tokens::Tokens(const PieceModel& model) : Tokens(TokenKind::kPieces, model.pieces()) {
  model_ = model;
  unknown_ = model.unknown();
}

Tokens Tokens::of_texts(TokenKind kind, const std::vector<std::string>& texts, int64_t pieces) {
  if (kind == TokenKind::kPieces) return Tokens(PieceModel::learn(texts, pieces));
  std::set<std::string> symbols;
  for (const std::string& text : texts) {
    for (std::string& symbol : split(kind, text)) symbols.insert(std::move(symbol));
  }
  return {kind, {symbols.begin(), symbols.end()}};
}

std::vector<std::string> Tokens::merge_pairs(const std::string& word) const {
  std::vector<std::string> parts = split_characters(kWordStart + word);
  while (true) {
    // The earliest merge that applies, and where.
    std::optional<std::pair<int64_t, size_t>> best;
    for (size_t i = 1; i < parts.size(); ++i) {
      const auto merged = ids_.find(parts[i - 1] + parts[i]);
      if (merged != ids_.end() && (!best || merged->second < best->first))
        best = {merged->second, i};
    }
    if (!best) return parts;
    parts[best->second - 1] += parts[best->second];
    parts.erase(parts.begin() + best->second);
  }
}

std::vector<int64_t> Tokens::look_up(std::string_view text) const {
  if (model_) return model_->encode(text);
  std::vector<int64_t> ids;
  for (const std::string& unit : split(kind_, text)) {
    for (const auto& symbol : kind_ == TokenKind::kPieces ? merge_pairs(unit) : std::vector{unit}) {
      const auto found = ids_.find(symbol);
      ids.push_back(found == ids_.end() ? unknown_ : found->second);
    }
  }
  return ids;
}

bool Tokens::spells(std::string_view text) const {
  return std::ranges::count(look_up(text), unknown_) == 0;
}

std::vector<int64_t> Tokens::encode(std::string_view text) const {
  std::vector<int64_t> ids = look_up(text);
  std::erase(ids, -1);
  return ids;
}

std::string Tokens::text_of(int64_t id) const {
  const std::string& symbol = symbols_.at(id);
  if (kind_ == TokenKind::kPieces) return bytes_of_piece(symbol);
  return kind_ == TokenKind::kWords ? " " + symbol : symbol;
}

std::vector<SpeltWord> Tokens::decode(std::span<const int64_t> ids,
                                      std::span<const Match> matches) const {
  std::vector<std::string> texts;
  for (const int64_t id : ids) texts.push_back(text_of(id));
  // A match's bytes are spread evenly over its tokens, which gives the words of a phrase their
  // times.
  for (const auto& [text, first, last] : matches) {
    const size_t count = last + 1 - first;
    for (size_t i = 0; i < count; ++i) {
      const size_t begin = (i * text.size() + count - 1) / count,
                   end = ((i + 1) * text.size() + count - 1) / count;
      texts[first + i] =
          (i == 0 && texts[first].starts_with(' ') ? " " : "") + text.substr(begin, end - begin);
    }
  }
  std::vector<SpeltWord> words;
  bool within_word = false;
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool is_mark = fold_nfkc(symbols_[ids[i]]).empty();
    for (const char byte : texts[i]) {
      // A line break or tab in a symbol would break the output's lines.
      const bool begun = std::exchange(within_word, static_cast<unsigned char>(byte) > ' ');
      if (!within_word) continue;
      if (!begun) words.push_back({.text = "", .first = i});
      words.back().text += byte;
      if (!begun || !is_mark) words.back().last = i;
    }
  }
  for (SpeltWord& word : words) word.text = repair_utf8(word.text);
  return words;
}

}  // namespace tutti::asr::internal
