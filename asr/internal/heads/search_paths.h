#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <span>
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
  std::vector<int64_t> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min<int64_t>(count, std::ssize(tokens));
  std::ranges::partial_sort(tokens.begin(), end, tokens.end(), std::greater(),
                            [&](int64_t token) { return std::pair(scores[token], -token); });
  tokens.erase(end, tokens.end());
  return tokens;
}

// The token sequences of a search with their times, each a constant-size extension of another.
class SearchPaths {
 public:
  // 0 is the empty path.
  using Id = int64_t;
  // Equal for paths with the same tokens, whatever their times: all but the last, and the last.
  using Spelling = std::pair<int64_t, int64_t>;

  Spelling spelling(Id path) const { return paths_[path].spelling; }
  Spelling spelling(Id path, int64_t next) const { return {paths_[path].text, next}; }
  // -1 for the empty path.
  int64_t last_token(Id path) const { return spelling(path).second; }

  // A duration of -1 is unknown.
  Id extend(Id path, int64_t token, int64_t frame, int64_t duration = -1) {
    const Spelling key = spelling(path, token);
    const int64_t text = texts_.try_emplace(key, std::ssize(texts_) + 1).first->second;
    paths_.push_back(
        {.before = path, .spelling = key, .text = text, .frame = frame, .duration = duration});
    return std::ssize(paths_) - 1;
  }

  Hypothesis hypothesis(Id path, double log_probability) const {
    Hypothesis result{.tokens = {}, .frames = {}, .log_probability = log_probability};
    for (; path != 0; path = paths_[path].before) {
      result.tokens.push_back(last_token(path));
      result.frames.push_back(paths_[path].frame);
      if (paths_[path].duration >= 0) result.durations.push_back(paths_[path].duration);
    }
    std::ranges::reverse(result.tokens);
    std::ranges::reverse(result.frames);
    std::ranges::reverse(result.durations);
    return result;
  }

 private:
  struct Path {
    Id before;
    Spelling spelling;
    // A number for each distinct token sequence.
    int64_t text;
    int64_t frame;
    int64_t duration = -1;
  };

  std::vector<Path> paths_ = {{.before = 0, .spelling = {-1, -1}, .text = 0, .frame = 0}};
  std::map<Spelling, int64_t> texts_;
};

// The values of `candidates` with the `count` highest `score`s, the best first.
template <class Key, class Candidate, class Score>
std::vector<Candidate> best_of(const std::map<Key, Candidate>& candidates, int64_t count,
                               const Score& score) {
  std::vector<Candidate> best;
  for (const auto& [key, candidate] : candidates) best.push_back(candidate);
  std::stable_sort(best.begin(), best.end(),
                   [&](const Candidate& a, const Candidate& b) { return score(a) > score(b); });
  best.resize(std::min<int64_t>(count, std::ssize(best)));
  return best;
}

}  // namespace tutti::asr::internal
