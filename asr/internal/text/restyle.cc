#include "tutti/asr/internal/text/restyle.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>

#include "tutti/asr/internal/text/scoring.h"
#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

constexpr std::string_view kMarks = ".,?!;:";

bool has_capital(const std::string& text) { return lower_case(text) != text; }
bool has_small_letter(const std::string& text) { return upper_case(text) != text; }

bool any_token(const Tokens& tokens, bool (*test)(const std::string&)) {
  for (int64_t token = 0; token + 1 < tokens.classes(); ++token) {
    if (test(repair_utf8(tokens.text_of(token)))) return true;
  }
  return false;
}

struct Written {
  std::string letters, marks;
};

// How the text writes each of the words that scoring sees in it.
std::vector<Written> written_words(const std::string& text) {
  std::vector<Written> words;
  for (const std::string& word : split_words(text)) {
    const size_t end = word.find_last_not_of(kMarks) + 1;
    const std::vector<std::string> parts = split_words(fold_nfkc(word));
    for (const std::string& part : parts)
      words.push_back({parts.size() == 1 ? word.substr(0, end) : part, ""});
    if (!words.empty()) words.back().marks = word.substr(end);
  }
  return words;
}

bool ends_sentence(const Written& word) {
  return word.marks.find_first_of(".?!") != std::string::npos;
}

std::string capitalized(const std::string& word) {
  const std::string first = split_characters(word).front();
  return upper_case(first) + word.substr(first.size());
}

// For each word in small letters, how the model mostly writes it within a sentence.
std::map<std::string, std::string> usual_forms(const std::vector<std::string>& heard) {
  std::map<std::string, int64_t> counts;
  for (const std::string& text : heard) {
    const std::vector<Written> words = written_words(text);
    for (size_t i = 1; i < words.size(); ++i)
      counts[words[i].letters] += ends_sentence(words[i - 1]) ? 0 : 1;
  }
  std::map<std::string, std::string> forms;
  for (const auto& [form, count] : counts) {
    if (count == 0) continue;
    std::string& usual = forms.try_emplace(lower_case(form), form).first->second;
    if (count > counts[usual]) usual = form;
  }
  return forms;
}

}  // namespace

bool needs_lower_case(const std::vector<std::string>& texts, const Tokens& tokens) {
  return std::ranges::none_of(texts, has_small_letter) && any_token(tokens, has_small_letter);
}

bool needs_style(const std::vector<std::string>& texts, const Tokens& tokens) {
  // A corpus without punctuation may still have a stray mark, as in an abbreviation.
  const auto is_punctuated = [](const std::string& text) {
    return text.ends_with('.') || text.find_first_of(",?!") != std::string::npos;
  };
  return std::ranges::none_of(texts, has_capital) &&
         20 * std::ranges::count_if(texts, is_punctuated) <= std::ssize(texts) &&
         any_token(tokens, has_capital);
}

std::vector<std::string> restyle(const std::vector<std::string>& said,
                                 const std::vector<std::string>& heard) {
  const auto forms = usual_forms(heard);
  std::vector<std::string> texts;
  for (size_t clip = 0; clip < said.size(); ++clip) {
    std::vector<Written> words = written_words(said[clip]);
    const std::vector<Written> models = written_words(heard[clip]);
    size_t i = 0, j = 0;
    for (const AlignedWord& pair : Score().add(said[clip], heard[clip])) {
      const Written* model = pair.heard.empty() ? nullptr : &models.at(j++);
      if (pair.said.empty()) continue;
      Written& word = words.at(i++);
      if (model != nullptr && j < models.size() && word.marks.empty()) word.marks = model->marks;
      const bool is_first =
          i == 1 ? !models.empty() && has_capital(models[0].letters) : ends_sentence(words[i - 2]);
      if (model != nullptr && lower_case(model->letters) == word.letters) {
        word.letters = model->letters;
      } else if (const auto usual = forms.find(word.letters); usual != forms.end()) {
        word.letters = usual->second;
      }
      if (is_first) word.letters = capitalized(word.letters);
    }
    if (!words.empty() && !models.empty()) words.back().marks = models.back().marks;
    std::string& text = texts.emplace_back();
    for (const Written& word : words) text += (text.empty() ? "" : " ") + word.letters + word.marks;
  }
  return texts;
}

}  // namespace tutti::asr::internal
