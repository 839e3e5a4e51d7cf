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

// So many hypotheses within hot words are kept, up to so many nats behind.
constexpr int64_t kHotCandidates = 8;
constexpr double kHotwordMargin = 8;
constexpr double kTransducerRefund = 0.8;
// In frames, within a hot word. After a word that was not said, a predictor may take all further
// speech for silence at no cost.
constexpr int64_t kLongestPause = 4;

struct Candidate {
  double total() const { return score; }

  // Its tokens are those of `path`, and then `last` unless that has no token.
  SearchPaths::Id path = 0;
  Emission last{};
  std::shared_ptr<Prediction> prediction;
  double score = 0;
  Hotwords::Node node = Hotwords::kOutside;
  Hotwords::Account account{};
  int64_t tokens_in_frame = 0;
};

// Those of one frame. With the same tokens they have the same future.
using Candidates = std::map<SearchPaths::Spelling, Candidate>;

class RowSearch {
 public:
  RowSearch(int64_t frames, int64_t blank, const SearchOptions& options, const MoveRules& rules,
            std::shared_ptr<Prediction> start)
      : frames_(frames), blank_(blank), options_(options), rules_(rules) {
    // With durations, a beam made more errors: it prefers texts of few tokens.
    if (!rules.durations.empty()) options_.beam = 1;
    waiting_[0][paths_.spelling(0)] = {.prediction = std::move(start)};
    open_next();
  }

  int64_t frame() const { return frame_; }
  const std::vector<Candidate>& open() const { return open_; }
  const Hypothesis& result() const { return result_; }

  // `scores` has a row for each open hypothesis.
  void advance(const float* scores) {
    const size_t columns = blank_ + 1 + rules_.durations.size();
    // Those outside come first, and set the bar for the rest.
    for (size_t i = 0; i < open_.size(); ++i) expand(open_[i], {scores + i * columns, columns});
    open_next();
  }

 private:
  struct Jump {
    int64_t frames;
    double score;
  };

  // The likeliest, and within a hot word the others too.
  std::vector<Jump> jumps_of(const Candidate& parent, std::span<const float> scores) const {
    if (scores.empty()) return {{0, 0}};
    const int64_t likeliest = top_classes(scores, 1)[0];
    if (parent.node == Hotwords::kOutside) return {{rules_.durations[likeliest], 0}};
    std::vector<Jump> jumps;
    for (size_t i = 0; i < scores.size(); ++i)
      jumps.push_back({rules_.durations[i], scores[i] - scores[likeliest]});
    return jumps;
  }

  void expand(const Candidate& parent, std::span<const float> row) {
    const std::vector<Jump> jumps = jumps_of(parent, row.subspan(blank_ + 1));
    const auto wait = [&](const Jump& jump) {
      Candidate child = parent;
      child.score += row[blank_] + jump.score;
      child.account.cost -= row[blank_];
      child.tokens_in_frame = 0;
      if (child.node != Hotwords::kOutside &&
          frame_ - paths_.last_frame(child.path) >= kLongestPause) {
        if (!options_.hot().is_whole(child.node)) return;
        child.node = Hotwords::kOutside;
      }
      offer(child, std::max<int64_t>(jump.frames, 1));
    };
    if (parent.tokens_in_frame == rules_.most_tokens_in_frame) return wait({1, 0});
    std::vector<int64_t> likeliest = top_classes(row.first(blank_), options_.beam);
    const bool is_greedy = options_.beam == 1 && parent.node == Hotwords::kOutside;
    const bool waits = !is_greedy || row[blank_] > row[likeliest[0]];
    if (waits) std::ranges::for_each(jumps, wait);
    if (waits && is_greedy) likeliest.clear();
    options_.hot().for_steps(
        parent.node, paths_.last_token(parent.path), likeliest, [&](const Hotwords::Step& step) {
          Hotwords::Account account = parent.account;
          const double score = parent.score + row[step.token] +
                               account.take(step, row[step.token], kTransducerRefund);
          if (!is_in_reach(score, step.node)) return;
          Candidate child{
              .path = parent.path,
              .last = {step, frame_, std::exp(row[step.token])},
              .prediction = std::make_shared<Prediction>(Prediction{parent.prediction, step.token}),
              .node = step.node,
              .account = account};
          for (const Jump& jump : jumps) {
            child.score = score + jump.score;
            child.last.duration = rules_.durations.empty() ? -1 : jump.frames;
            child.tokens_in_frame = jump.frames > 0 ? 0 : parent.tokens_in_frame + 1;
            offer(child, jump.frames);
          }
        });
  }

  // The scores of hypotheses that have come at least as far set the bar.
  bool is_in_reach(double score, Hotwords::Node node) const {
    if (node != Hotwords::kOutside) return score >= bar_ - kHotwordMargin;
    return options_.beam == 1 || score >= bar_ - 6 - static_cast<double>(options_.beam);
  }

  void offer(const Candidate& child, int64_t advance) {
    if (!is_in_reach(child.score, child.node)) return;
    if (child.node == Hotwords::kOutside) bar_ = std::max(bar_, child.score);
    const auto [slot, is_new] = waiting_[std::min(frame_ + advance, frames_)].try_emplace(
        paths_.spelling(child.path, child.last.step), child);
    if (is_new) return;
    const double both = base_internal::log_add(slot->second.score, child.score);
    if (child.score > slot->second.score) slot->second = child;
    slot->second.score = both;
  }

  double best_waiting() const {
    double best = -HUGE_VAL;
    for (const auto& [frame, candidates] : waiting_) {
      for (const auto& [spelling, each] : candidates) {
        if (each.node == Hotwords::kOutside) best = std::max(best, each.score);
      }
    }
    return best;
  }

  // Takes the best hypotheses of the earliest frame.
  void open_next() {
    open_.clear();
    while (open_.empty() && !waiting_.empty()) {
      bar_ = best_waiting();
      auto earliest = waiting_.extract(waiting_.begin());
      frame_ = earliest.key();
      std::erase_if(earliest.mapped(), [&](const auto& each) {
        const Candidate& c = each.second;
        // A hot word that has won leaves the greedy hypothesis behind.
        return frame_ == frames_ ? !options_.hot().is_whole(c.node)
                                 : !is_in_reach(c.score, c.node) ||
                                       (options_.beam == 1 && c.score < bar_ - 2 * kHotwordMargin);
      });
      open_ = best_of(earliest.mapped(), options_.beam, kHotCandidates);
      for (Candidate& each : open_)
        each.path = paths_.extend(each.path, std::exchange(each.last, {}));
    }
    bar_ = best_waiting();
    if (frame_ < frames_ || open_.empty()) return;
    const Candidate& best = *std::ranges::max_element(open_, {}, &Candidate::score);
    result_ = paths_.hypothesis(best.path, best.score - best.account.refunds, options_.hot());
    open_.clear();
  }

  int64_t frames_;
  int64_t blank_;
  SearchOptions options_;
  const MoveRules& rules_;
  SearchPaths paths_;
  // By the frame that they stand on.
  std::map<int64_t, Candidates> waiting_;
  int64_t frame_ = 0;
  std::vector<Candidate> open_;
  double bar_ = -HUGE_VAL;
  Hypothesis result_;
};

}  // namespace

std::vector<Hypothesis> transducer_search(at::IntArrayRef frames, int64_t blank,
                                          const SearchOptions& options, const MoveScorer& score,
                                          const MoveRules& rules) {
  const auto start = std::make_shared<Prediction>(Prediction{nullptr, blank});
  std::vector<RowSearch> rows;
  rows.reserve(frames.size());
  for (const int64_t count : frames) rows.emplace_back(count, blank, options, rules, start);
  while (true) {
    std::vector<SearchMove> moves;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      for (const Candidate& candidate : rows[row].open())
        moves.push_back({candidate.prediction.get(), row, rows[row].frame()});
    }
    if (moves.empty()) break;
    const at::Tensor scores = orderable(score(moves));
    const float* next = scores.data_ptr<float>();
    for (RowSearch& row : rows) {
      const int64_t count = std::ssize(row.open());
      if (count > 0) row.advance(std::exchange(next, next + count * scores.size(1)));
    }
  }
  std::vector<Hypothesis> results;
  for (const RowSearch& row : rows) results.push_back(row.result());
  return results;
}

}  // namespace tutti::asr::internal
