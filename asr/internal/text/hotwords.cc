#include "tutti/asr/internal/text/hotwords.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <unordered_map>

#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

// In nats. A short word gets little, since some common word sounds nearly like it.
float allowance_of(std::string_view letters) {
  constexpr float kForLetter = 3, kFreeLetters = 2, kMostLetters = 12;
  const auto count = static_cast<float>(split_characters(letters).size());
  return kForLetter * std::max(std::min(count, kMostLetters) - kFreeLetters, count / 4);
}

// For hearing one listed word as two. Otherwise letters that are spelt out would join into names.
constexpr float kCostOfSplit = 3;

// Where its words end, in bytes of letters_of().
std::set<size_t> breaks_of(std::string_view phrase) {
  std::set<size_t> breaks;
  size_t length = 0;
  for (const std::string& word : split_words(fold_nfkc(phrase)))
    breaks.insert(length += word.size());
  return breaks;
}

}  // namespace

std::string letters_of(std::string_view phrase) {
  std::string letters = fold_nfkc(phrase);
  std::erase(letters, ' ');
  return letters;
}

double Hotwords::Account::take(const Step& step, double log_probability, double share) {
  // So that the listed form wins a tie.
  constexpr double kForMatch = 0.05;
  if (step.node == kOutside || step.is_gap) return 0;
  if (step.begins) cost = allowance = refund = 0;
  cost -= log_probability;
  allowance += step.allowance;
  const double gain = std::min(allowance, share * cost + kForMatch) - refund;
  refund += gain;
  refunds += gain;
  return gain;
}

Hotwords::Hotwords(const Tokens& tokens, const std::vector<std::string>& phrases) {
  if (phrases.empty()) return;
  std::unordered_map<std::string, std::vector<int32_t>> by_letters;
  for (int32_t token = 0; token + 1 < tokens.classes(); ++token) {
    const std::string text = tokens.text_of(token), letters = letters_of(text);
    const bool is_text = !text.empty() && repair_utf8(text) == text;
    const std::vector<std::string> characters =
        is_text ? split_characters(text) : std::vector<std::string>();
    opens_word_.push_back(is_text && letters_of(characters.front()).empty());
    closes_word_.push_back(is_text && letters_of(characters.back()).empty());
    if (is_text) (letters.empty() ? gaps_ : by_letters[letters]).push_back(token);
  }

  std::unordered_map<std::string, Node> node_of = {{"", kOutside}};
  std::vector<float> allowances(1);
  nodes_.resize(1);
  for (const std::string& phrase : phrases) {
    // The nodes of its prefixes, and whether tokens lead to each.
    std::vector<std::pair<Node, size_t>> way = {{kOutside, 0}};
    std::vector<bool> is_reached = {true};
    std::string prefix;
    const std::set<size_t> breaks = breaks_of(phrase);
    for (const std::string& letter : split_characters(letters_of(phrase))) {
      const auto [entry, is_new] =
          node_of.try_emplace(prefix += letter, static_cast<Node>(nodes_.size()));
      const Node node = entry->second;
      if (is_new) {
        nodes_.emplace_back();
        allowances.push_back(allowance_of(prefix));
      }
      nodes_[way.back().first].goes_on = true;
      is_reached.push_back(false);
      for (size_t i = 0; i < way.size(); ++i) {
        const auto [from, length] = way[i];
        const auto found = by_letters.find(prefix.substr(length));
        if (found == by_letters.end() || !is_reached[i]) continue;
        is_reached.back() = true;
        if (!is_new) continue;
        for (const int32_t token : found->second) {
          const bool splits = from != kOutside && opens_word_[token] && !breaks.contains(length);
          nodes_[from].steps.push_back(
              {token, node, allowances[node] - allowances[from] - (splits ? kCostOfSplit : 0),
               from == kOutside});
        }
      }
      way.emplace_back(node, prefix.size());
    }
    if (prefix.empty() || !is_reached.back()) {
      unspelt_.push_back(phrase);
    } else if (int64_t& number = nodes_[way.back().first].phrase; number < 0) {
      number = std::ssize(phrases_);
      phrases_.push_back(normalize_nfc(phrase));
    }
  }
}

}  // namespace tutti::asr::internal
