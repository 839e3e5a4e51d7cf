#include "tutti/asr/internal/corpus/rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace tutti::asr::internal {
namespace {

constexpr size_t kMostCells = 1000;

size_t skip_spaces(std::string_view text, size_t from) {
  return std::min(text.find_first_not_of(' ', from), text.size());
}

// For text that starts within quotes: the first quote that is not doubled, or its size.
size_t closing_quote(std::string_view text, bool within_line) {
  for (size_t i = 0; i < text.size() && !(within_line && text[i] == '\n'); ++i) {
    if (text[i] != '"') continue;
    if (!text.substr(i).starts_with("\"\"")) return i;
    ++i;
  }
  return text.size();
}

}  // namespace

std::string Rows::take_cell() {
  const std::string ends = {delimiter_, '\n'};
  rest_.remove_prefix(skip_spaces(rest_, 0));
  if (rest_.starts_with('"')) {
    const std::string_view inside = rest_.substr(1);
    const size_t close = closing_quote(inside, /*within_line=*/delimiter_ == '\t');
    const std::string_view cell = inside.substr(0, close);
    const size_t end = skip_spaces(inside, close + 1);
    if (close < inside.size() &&
        (end == inside.size() || ends.find(inside[end]) != std::string::npos)) {
      next_line_ += std::ranges::count(cell, '\n');
      rest_ = inside.substr(end);
      return absl::StrReplaceAll(absl::StripAsciiWhitespace(cell), {{"\"\"", "\""}});
    }
    if (delimiter_ != '\t' && (close == inside.size() || cell.find('\n') != std::string::npos)) {
      unclosed_ = true;
    }
  }
  const std::string_view cell = rest_.substr(0, rest_.find_first_of(ends));
  rest_.remove_prefix(cell.size());
  return std::string(absl::StripAsciiWhitespace(cell));
}

bool Rows::next() {
  for (cells_.clear(); cells_.empty() && !rest_.empty(); ++next_line_) {
    line_ = next_line_;
    unclosed_ = false;
    width_ = 0;
    for (bool more = true; more; ++width_) {
      std::string cell = take_cell();
      if (cells_.size() < kMostCells) cells_.push_back(std::move(cell));
      more = rest_.starts_with(delimiter_);
      if (!rest_.empty()) rest_.remove_prefix(1);
    }
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }
  return !cells_.empty();
}

}  // namespace tutti::asr::internal
