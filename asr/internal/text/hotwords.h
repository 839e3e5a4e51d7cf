#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/text/tokens.h"

namespace tutti::asr::internal {

// Words and phrases for a search to favour, as a tree of their letters. A hypothesis is either
// outside, or at the node of the letters that it has matched since a word began. Case, spaces and
// punctuation do not count, so any tokens that spell the letters will do. Thread-safe.
class Hotwords {
 public:
  using Node = int32_t;
  static constexpr Node kOutside = 0;

  // A token that a hypothesis may take next.
  struct Step {
    int32_t token;
    Node node = kOutside;
    // What it adds to the most that its match may be refunded, in nats.
    float allowance = 0;
    // Whether a match begins with it.
    bool begins = false;
    // Whether it is only spaces and punctuation within a match.
    bool is_gap = false;
  };

  // Of a hypothesis. A match is refunded most of what it costs and never more, so a hot word gains
  // nothing where the model is sure of another word, or of silence.
  struct Account {
    // Returns what the step adds to its token's log-probability. `share` of the cost is refunded.
    double take(const Step& step, double log_probability, double share);

    // Of the present match.
    double cost = 0, allowance = 0, refund = 0;
    // Of all matches.
    double refunds = 0;
  };

  Hotwords() = default;
  // Of two phrases with the same letters, the first counts.
  Hotwords(const Tokens& tokens, const std::vector<std::string>& phrases);

  bool empty() const { return phrases_.empty(); }
  // Those that the tokens cannot spell.
  const std::vector<std::string>& unspelt() const { return unspelt_; }

  // Whether a hypothesis may end there.
  bool is_whole(Node node) const { return node == kOutside || nodes_[node].phrase >= 0; }
  // For a whole node other than kOutside.
  const std::string& phrase(Node node) const { return phrases_[nodes_[node].phrase]; }

  // Calls `take(step)` for the ways on from a node. Only the `likeliest` tokens lead outside.
  // `last` is the token before, or -1.
  template <class Take>
  void for_steps(Node node, int64_t last, std::span<const int64_t> likeliest,
                 const Take& take) const {
    if (node != kOutside) {
      for (const Step& step : nodes_[node].steps) take(step);
      for (size_t i = 0; nodes_[node].goes_on && i < gaps_.size(); ++i)
        take(Step{.token = gaps_[i], .node = node, .is_gap = true});
      if (!is_whole(node)) return;
    }
    for (const int64_t token : likeliest) {
      if (node == kOutside || opens_word_[token]) take(Step{static_cast<int32_t>(token)});
    }
    if (empty()) return;
    const bool is_between_words = node == kOutside && (last < 0 || closes_word_[last]);
    for (const Step& step : nodes_[kOutside].steps) {
      if (is_between_words || opens_word_[step.token]) take(step);
    }
  }

 private:
  struct Branch {
    std::vector<Step> steps;
    int64_t phrase = -1;
    bool goes_on = false;
  };

  std::vector<std::string> phrases_, unspelt_;
  std::vector<Branch> nodes_;
  // The tokens that are only spaces and punctuation.
  std::vector<int32_t> gaps_;
  std::vector<bool> opens_word_, closes_word_;
};

// What a phrase is matched by. Empty if it has no letter or digit.
std::string letters_of(std::string_view phrase);

}  // namespace tutti::asr::internal
