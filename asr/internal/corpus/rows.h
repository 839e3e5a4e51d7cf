#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::asr::internal {

// Splits CSV or TSV text, whose lines end in "\n", into rows of trimmed cells. It is RFC 4180, but
// quotes that do not enclose a whole cell are text: Common Voice's tables escape none. For the same
// reason, a cell between tabs never spans lines.
class Rows {
 public:
  Rows(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // Goes to the next row that is not blank, if there is one.
  bool next();

  // Without empty cells at the end, and at most a thousand.
  const std::vector<std::string>& cells() const { return cells_; }
  // With them.
  int64_t width() const { return width_; }
  // Where the row starts, from 1.
  int64_t line() const { return line_; }
  // Whether a cell opened a quote that nothing closes.
  bool unclosed() const { return unclosed_; }

 private:
  // Consumes a cell, but not what ends it.
  std::string take_cell();

  std::string_view rest_;
  char delimiter_;
  std::vector<std::string> cells_;
  int64_t width_ = 0;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  bool unclosed_ = false;
};

}  // namespace tutti::asr::internal
