#include "tutti/asr/internal/heads/transducer_search.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <utility>

#include "tutti/asr/internal/heads/search_paths.h"
#include "tutti/internal/base/log_add.h"

namespace tutti::asr::internal {
namespace {

struct Candidate {
  SearchMove move;
  SearchPaths::Id path = 0;
  double score = 0;
  int64_t tokens_in_frame = 0;
  // The frames that its move went on by.
  int64_t advance = 0;
};

// Candidates with the same tokens and frame have the same future.
using Candidates = std::map<std::pair<SearchPaths::Spelling, int64_t>, Candidate>;

class RowSearch {
 public:
  RowSearch(int64_t row, int64_t frames, int64_t blank, const MoveRules& rules)
      : frames_(frames), blank_(blank), rules_(&rules) {
    if (frames > 0) open_.push_back({.move = {.token = blank, .row = row}});
  }

  const std::vector<Candidate>& open() const { return open_; }
  Hypothesis result() const { return paths_.hypothesis(best_.path, ended_ ? best_.score : 0); }

  // `scores` are those of the whole round, in which this row's start at `first`.
  void advance(const float* scores, int64_t first, int64_t beam) {
    const std::vector<Candidate> kept =
        best_of(expand(scores, first, beam), beam, [](const Candidate& c) { return c.score; });
    open_.clear();
    double open_mass = -HUGE_VAL;
    for (Candidate candidate : kept) {
      const SearchMove& move = candidate.move;
      if (move.token != blank_) {
        candidate.path = paths_.extend(candidate.path, move.token, move.frame - candidate.advance,
                                       rules_->durations.empty() ? -1 : candidate.advance);
      }
      if (move.frame < frames_) {
        open_.push_back(candidate);
        open_mass = base_internal::log_add(open_mass, candidate.score);
      } else if (!ended_ || candidate.score > best_.score) {
        best_ = candidate;
        ended_ = true;
      }
    }
    // Even merged, what is still open could not win.
    if (ended_ && best_.score >= open_mass) open_.clear();
  }

 private:
  // Their paths are still their parents'.
  Candidates expand(const float* scores, int64_t first, int64_t beam) const {
    const std::vector<int64_t>& durations = rules_->durations;
    const int64_t columns = blank_ + 1 + std::ssize(durations);
    Candidates next;
    for (int64_t i = 0; i < std::ssize(open_); ++i) {
      const Candidate& parent = open_[i];
      const std::span row(scores + (first + i) * columns, columns);
      const auto offer = [&](int64_t token, int64_t advance) {
        const bool waits = token == blank_;
        if (waits) advance = std::max<int64_t>(advance, 1);
        const Candidate child{
            .move = {first + i, token, parent.move.row, parent.move.frame + advance},
            .path = parent.path,
            .score = parent.score + row[token],
            .tokens_in_frame = advance > 0 ? 0 : parent.tokens_in_frame + 1,
            .advance = advance};
        const auto [slot, fresh] = next.try_emplace(
            {waits ? paths_.spelling(parent.path) : paths_.spelling(parent.path, token),
             child.move.frame},
            child);
        if (fresh) return;
        const double both = base_internal::log_add(slot->second.score, child.score);
        if (child.score > slot->second.score) slot->second = child;
        slot->second.score = both;
      };
      if (parent.tokens_in_frame == rules_->most_tokens_in_frame) {
        offer(blank_, 1);
        continue;
      }
      // Scoring the durations too would charge each token twice, and so favour texts with fewer.
      const int64_t advance =
          durations.empty() ? 0 : durations[top_classes(row.last(durations.size()), 1)[0]];
      offer(blank_, advance);
      for (const int64_t token : top_classes(row.first(blank_), beam)) offer(token, advance);
    }
    return next;
  }

  int64_t frames_;
  int64_t blank_;
  const MoveRules* rules_;
  SearchPaths paths_;
  std::vector<Candidate> open_;
  Candidate best_;
  bool ended_ = false;
};

}  // namespace

std::vector<Hypothesis> transducer_search(at::IntArrayRef frames, int64_t blank, int64_t beam,
                                          const MoveScorer& score, const MoveRules& rules) {
  std::vector<RowSearch> rows;
  for (const int64_t count : frames) rows.emplace_back(std::ssize(rows), count, blank, rules);
  while (true) {
    std::vector<SearchMove> moves;
    for (const RowSearch& row : rows) {
      for (const Candidate& candidate : row.open()) moves.push_back(candidate.move);
    }
    if (moves.empty()) break;
    const at::Tensor scores = orderable(score(moves));
    int64_t first = 0;
    for (RowSearch& row : rows) {
      const int64_t count = std::ssize(row.open());
      if (count > 0) row.advance(scores.data_ptr<float>(), first, beam);
      first += count;
    }
  }
  std::vector<Hypothesis> results;
  for (const RowSearch& row : rows) results.push_back(row.result());
  return results;
}

}  // namespace tutti::asr::internal
