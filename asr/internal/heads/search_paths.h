#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/heads/head.h"

// What the searches of both heads share.
namespace tutti::asr::internal {

// Makes log-probabilities finite, since sorting needs an order even from a broken model.
inline at::Tensor orderable(const at::Tensor& scores) {
  return scores.nan_to_num(kBrokenScore, 0, kBrokenScore);
}

// Up to `count` classes, the likeliest first.
inline std::vector<int64_t> top_classes(std::span<const float> scores, int64_t count) {
  if (count == 1) return {std::ranges::max_element(scores) - scores.begin()};
  std::vector<int64_t> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min<int64_t>(count, std::ssize(tokens));
  std::ranges::partial_sort(tokens.begin(), end, tokens.end(), std::greater(),
                            [&](int64_t token) { return std::pair(scores[token], -token); });
  tokens.erase(end, tokens.end());
  return tokens;
}

// A token on a path, or none.
struct Emission {
  Hotwords::Step step{.token = -1};
  int64_t frame = 0;
  float probability = 0;
  // -1 is unknown.
  int64_t duration = -1;
};

// The token sequences of a search with their times, each a constant-size extension of another.
class SearchPaths {
 public:
  // 0 is the empty path.
  using Id = int64_t;
  // Equal for paths with the same tokens and hot words, whatever their times: all but the last
  // token, and that with its node.
  using Spelling = std::tuple<int64_t, int32_t, Hotwords::Node>;

  // Of the path with `next`, if that has a token.
  Spelling spelling(Id path, const Hotwords::Step& next = {.token = -1}) const {
    return next.token < 0 ? paths_[path].spelling
                          : Spelling{paths_[path].text, next.token, next.node};
  }
  // -1 for the empty path.
  int64_t last_token(Id path) const { return paths_[path].last.step.token; }
  int64_t last_frame(Id path) const { return paths_[path].last.frame; }

  Id extend(Id path, const Emission& next) {
    if (next.step.token < 0) return path;
    const Spelling key = spelling(path, next.step);
    const int64_t text = texts_.try_emplace(key, std::ssize(texts_) + 1).first->second;
    paths_.push_back({.before = path, .spelling = key, .text = text, .last = next});
    return std::ssize(paths_) - 1;
  }

  Hypothesis hypothesis(Id path, double log_probability, const Hotwords& hotwords) const {
    std::vector<Emission> backwards;
    for (; path != 0; path = paths_[path].before) backwards.push_back(paths_[path].last);
    Hypothesis result{.tokens = {}, .frames = {}, .log_probability = log_probability};
    Hotwords::Node before = Hotwords::kOutside;
    for (const auto& [step, frame, probability, duration] : std::views::reverse(backwards)) {
      const size_t place = result.tokens.size();
      if (step.begins) result.matches.push_back({.text = "", .first = place});
      if (step.node != Hotwords::kOutside && (step.begins || step.node != before) &&
          hotwords.is_whole(step.node))
        result.matches.back() = {hotwords.phrase(step.node), result.matches.back().first, place};
      before = step.node;
      result.tokens.push_back(step.token);
      result.frames.push_back(frame);
      result.probabilities.push_back(probability);
      if (duration >= 0) result.durations.push_back(duration);
    }
    return result;
  }

 private:
  struct Path {
    Id before;
    Spelling spelling;
    // A number for each distinct spelling.
    int64_t text;
    Emission last{};
  };

  std::vector<Path> paths_ = {{.before = 0, .spelling = {-1, -1, 0}, .text = 0}};
  std::map<Spelling, int64_t> texts_;
};

// The `beam` candidates outside hot words with the highest total(), and then `hot_beam` within
// them.
template <class Candidate>
std::vector<Candidate> best_of(const std::map<SearchPaths::Spelling, Candidate>& candidates,
                               int64_t beam, int64_t hot_beam) {
  std::vector<Candidate> best;
  for (const auto& [key, candidate] : candidates) best.push_back(candidate);
  const auto is_inside = [](const Candidate& c) { return c.node != Hotwords::kOutside; };
  std::stable_sort(best.begin(), best.end(), [&](const Candidate& a, const Candidate& b) {
    return std::pair(is_inside(a), -a.total()) < std::pair(is_inside(b), -b.total());
  });
  const int64_t outside = std::ranges::find_if(best, is_inside) - best.begin();
  best.resize(std::min(outside + hot_beam, std::ssize(best)));
  best.erase(best.begin() + std::min(beam, outside), best.begin() + outside);
  return best;
}

}  // namespace tutti::asr::internal
