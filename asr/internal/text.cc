#include "tutti/asr/internal/text.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <utility>

namespace tutti::asr::internal {

std::vector<std::string> split_words(std::string_view text) {
  const std::string plain = absl::StrReplaceAll(text, {{"\u00A0", " "}, {"\u3000", " "}});
  return absl::StrSplit(plain, absl::ByAsciiWhitespace(), absl::SkipEmpty());
}

void WordErrors::add(std::string_view reference, std::string_view hypothesis) {
  const std::vector<std::string> said = split_words(reference);
  const std::vector<std::string> heard = split_words(hypothesis);
  // One row of the edit distance's table.
  std::vector<int64_t> row(heard.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& word : said) {
    int64_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int64_t aligned = diagonal + (word == heard[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({aligned, row[j] + 1, row[j - 1] + 1}));
    }
  }
  errors += row.back();
  words += std::ssize(said);
}

double WordErrors::percent() const { return 100.0 * errors / std::max<int64_t>(words, 1); }

}  // namespace tutti::asr::internal
