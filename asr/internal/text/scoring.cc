#include "tutti/asr/internal/text/scoring.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <utility>

#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

using Symbols = std::vector<std::string>;

enum class Edit : uint8_t { kPair, kDelete, kInsert };

// The edit distance. `choices`, if given, gets the best last edit of each cell, row by row.
int64_t distance(const Symbols& said, const Symbols& heard, std::vector<Edit>* choices) {
  std::vector<int64_t> row(heard.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& symbol : said) {
    int64_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const auto [cost, edit] = std::min(
          {std::pair(diagonal + (symbol == heard[j - 1] ? 0 : 1), Edit::kPair),
           std::pair(row[j] + 1, Edit::kDelete), std::pair(row[j - 1] + 1, Edit::kInsert)});
      diagonal = std::exchange(row[j], cost);
      if (choices != nullptr) choices->push_back(edit);
    }
  }
  return row.back();
}

std::vector<AlignedWord> align(const Symbols& said, const Symbols& heard) {
  std::vector<Edit> choices;
  distance(said, heard, &choices);
  std::vector<AlignedWord> words;
  for (size_t i = said.size(), j = heard.size(); i > 0 || j > 0;) {
    const Edit edit = i == 0   ? Edit::kInsert
                      : j == 0 ? Edit::kDelete
                               : choices[(i - 1) * heard.size() + j - 1];
    words.push_back(
        {edit == Edit::kInsert ? "" : said[--i], edit == Edit::kDelete ? "" : heard[--j]});
  }
  std::ranges::reverse(words);
  return words;
}

char mark_of(const AlignedWord& word) {
  if (word.said == word.heard) return ' ';
  return word.said.empty() ? 'I' : word.heard.empty() ? 'D' : 'S';
}

}  // namespace

std::vector<AlignedWord> Score::add(std::string_view reference, std::string_view hypothesis,
                                    bool exact) {
  const std::string said = exact ? normalize_nfc(reference) : fold_nfkc(reference);
  const std::string heard = exact ? normalize_nfc(hypothesis) : fold_nfkc(hypothesis);
  const Symbols letters = split_characters(said);
  characters += std::ssize(letters);
  character_errors += distance(letters, split_characters(heard), nullptr);
  std::vector<AlignedWord> alignment = align(split_words(said), split_words(heard));
  for (const AlignedWord& word : alignment) {
    const char mark = mark_of(word);
    words += mark == 'I' ? 0 : 1;
    if (mark != ' ') ++(mark == 'I' ? insertions : mark == 'D' ? deletions : substitutions);
  }
  return alignment;
}

Score& Score::operator+=(const Score& other) {
  for (const auto field : {&Score::substitutions, &Score::deletions, &Score::insertions,
                           &Score::character_errors, &Score::words, &Score::characters}) {
    this->*field += other.*field;
  }
  return *this;
}

double Score::wer() const { return 100.0 * word_errors() / std::max<int64_t>(words, 1); }

double Score::cer() const { return 100.0 * character_errors / std::max<int64_t>(characters, 1); }

std::string Score::summary() const {
  return absl::StrFormat(
      "WER: %.2f%% (%d wrong in %d words: %d substituted, %d deleted, %d inserted)\n"
      "CER: %.2f%% (%d wrong in %d characters)\n",
      wer(), word_errors(), words, substitutions, deletions, insertions, cer(), character_errors,
      characters);
}

std::string show_alignment(const std::vector<AlignedWord>& words) {
  std::string said = "  said: ";
  std::string heard = "  heard:";
  std::string marks(heard.size(), ' ');
  for (const AlignedWord& word : words) {
    const auto length = [](const std::string& text) { return split_characters(text).size(); };
    const size_t width = std::max(length(word.said), length(word.heard));
    const auto cell = [&](const std::string& text) {
      return " " + text + std::string(width - length(text), text.empty() ? '*' : ' ');
    };
    said += cell(word.said);
    heard += cell(word.heard);
    marks += cell({mark_of(word)});
  }
  for (std::string* line : {&said, &heard, &marks}) absl::StripTrailingAsciiWhitespace(line);
  return said + "\n" + heard + "\n" + marks + "\n";
}

}  // namespace tutti::asr::internal
