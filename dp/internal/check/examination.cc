#include "tutti/dp/internal/check/examination.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "tutti/dp/internal/check/spares.h"

namespace tutti::dp::internal {
namespace {

using enum Verdict::Kind;

// Odd, so that the shards are uneven, which shows wrong counts. A function that fails on so few
// gets more.
constexpr std::array<int64_t, 3> kRows = {7, 11, 13};
constexpr int64_t kMoreRows = 24;
constexpr int64_t kRowsOfOthers = 6;
constexpr int64_t kLargestGroup = 16;

}  // namespace

Examination::Examination(const Subject& subject, const PlannedCall& call, History history)
    : subject_(subject),
      shards_(call.shards),
      history_(history),
      leader_(leader_of(call.inputs)),
      rows_(call.inputs.rows()[leader_]) {
  const size_t replicas = subject.wrapper.range(call.ranks).all;
  const int64_t split = call.inputs.rows()[0];
  has_own_split_ = call.split.resolve(split, replicas) != Split().resolve(split, replicas);
  std::map<size_t, int64_t> at_once;
  for (const Shard& shard : shards_) {
    if (shard.device == shards_[0].device)
      at_once[shard.replica] = std::max(at_once[shard.replica], lead_of(shard).rows);
  }
  for (const auto& [replica, rows] : at_once) room_ += rows;
  // Fixed shards take turns.
  if (call.ranks.shards().are_fixed()) room_ = lead_of(shards_[0]).rows;
}

// Their first shard is the longer one, and the leader's the shorter, so that one count cannot serve
// for both.
Trial Examination::with_few_of_others() const {
  Trial trial{.samples = {}, .leader = leader_};
  for (const int64_t all : subject_.inputs.rows()) {
    const int64_t rows = std::min({all, kRowsOfOthers, std::max<int64_t>(room_, 2)});
    trial.samples.push_back({.rows = rows, .first = rows - rows / 3 - (rows == 2 ? 1 : 0)});
  }
  return trial;
}

// Without a graph, twice the rows need less memory than the call's. Without autocast, half do.
int64_t Examination::most_rows(bool has_gradients) const {
  const int64_t room = has_gradients || !c10::GradMode::is_enabled() ? room_ : 2 * room_;
  // Five are the fewest that can be cut unevenly without a shard of one row.
  const int64_t least = std::min<int64_t>(room, has_gradients ? 3 : 5);
  return std::min(rows_, is_coarse(subject_.wrapper) ? std::max(room / 2, least) : room);
}

Trial Examination::choose_rows(bool has_gradients) const {
  Trial trial = with_few_of_others();
  trial.has_gradients = has_gradients;
  trial.number = history_.passed + history_.undecided;
  // A function may differentiate with respect to any parameter.
  const bool wants_all = history_.undecided > 0 && is_small(subject_.wrapper);
  if (has_gradients)
    trial.terms.trainable = wants_all ? Bench::Trainable::kAll : Bench::Trainable::kFew;
  const int64_t most = most_rows(has_gradients);
  if (history_.undecided > 1 && at_real_cut(trial).lead().rows <= most) return at_real_cut(trial);

  // Beside a small batch, more rows would cost too much.
  const int64_t usual = kRows.at(rows_ < 2 * kRows.back() ? 0 : history_.passed);
  auto& [begin, rows, first] = trial.lead();
  rows = std::min(most, history_.undecided > 0 ? kMoreRows : usual);
  if (rows == 4) rows = 3;
  // Even, so that rows which come in pairs stay together.
  first = rows == 2 ? 1 : std::max<int64_t>((rows + 1) / 6 * 2, 2);
  begin = (rows_ - rows) * (trial.number % 3) / 4 * 2;
  return trial;
}

// Some mistakes need many rows, as a cap on the hardest ones does. Few show in the gradients alone.
Trial Examination::second_trial() const {
  const Trial few = choose_rows(/*has_gradients=*/false);
  const Trial real = at_real_cut(few);
  // The host cannot recover from a lack of memory, so it takes no more rows than the call does.
  const int64_t most = most_rows(/*has_gradients=*/shards_[0].device.is_cpu());
  return real.lead().rows > few.lead().rows && real.lead().rows <= most ? real : few;
}

// A rank's only shard is cut in the middle.
Trial Examination::at_real_cut(Trial trial) const {
  for (size_t batch = 0; batch < trial.samples.size(); ++batch) {
    const auto [begin, rows] = shards_[0].spans[batch];
    trial.samples[batch] = shards_.size() > 1
                               ? Sample{begin, rows + shards_[1].spans[batch].rows, rows}
                               : Sample{begin, rows, (rows + 1) / 2};
  }
  if (trial.lead().first == trial.lead().rows) {
    trial.lead() = {.rows = 2, .first = 1};
    trial.number = 0;
  }
  return trial;
}

Examination::Result Examination::run() const {
  if (history_.passed == 1 && history_.undecided == 0) {
    Result result = run(second_trial());
    if (result.is_decided) return result;
  }
  if (!c10::GradMode::is_enabled()) return run(choose_rows(false));
  if (most_rows(true) >= std::min(kRows[0], rows_)) return run(choose_rows(true));
  Result wide = run(choose_rows(false));
  if (wide.finding || most_rows(true) < 2 || (wide.is_decided && history_.passed > 0)) return wide;
  const Result deep = run(choose_rows(true));
  return deep.is_decided ? deep : wide;
}

Examination::Result Examination::run(Trial trial) const {
  const Verdict verdict = settle(subject_, trial);
  if (verdict.kind == kUnknown) return {};
  if (verdict.kind != kDiffers) return {true, result_joined_by_chance(verdict.one)};
  Finding finding = explain(subject_, trial, verdict);
  if (!is_mistake(trial, verdict.first, finding.is_count))
    return {true, result_joined_by_chance(verdict.one)};
  if (!master_is_like_spares(trial)) return {.is_decided = true};
  return {true, std::move(finding)};
}

std::optional<Finding> Examination::result_joined_by_chance(const Outcome& whole) const {
  for (const Observed& each : whole.values) {
    if (each.kind != Observed::Kind::kUnmarked || shards_.size() < 2 || each.shape.empty())
      continue;
    bool fits = false;
    for (size_t batch = 0; batch < shards_[0].spans.size(); ++batch) {
      fits = fits || std::ranges::all_of(shards_, [&](const Shard& shard) {
               return each.shape[0] == shard.spans[batch].rows;
             });
    }
    if (!fits) continue;
    return Finding{
        c10::str(each.name, " has the shape ", at::IntArrayRef(each.shape),
                 " for any number of rows, but would be joined, since the shards are as long"),
        kNoMarker};
  }
  return std::nullopt;
}

// Rows may belong together, in a way that the call's cuts respect and the trial's did not.
bool Examination::is_mistake(const Trial& trial, Observed::Kind kind, bool is_count) const {
  const bool shows = shows_at(at_real_cut(trial), kind);
  if (shows && shards_.size() > 1) return true;
  // Even shards hide a wrong count. A single row is a special case for many operators.
  const bool may_hide = is_count && !has_own_split_ &&
                        std::min(trial.lead().first, trial.lead().rows - trial.lead().first) > 1;
  if (!shows && !may_hide) return false;

  int64_t unit = 0;
  for (const Shard& shard : shards_) unit = std::gcd(unit, lead_of(shard).rows);
  const auto shows_with = [&](int64_t first, int64_t rows) {
    Trial cut = trial;
    cut.lead() = {lead_of(shards_[0]).begin, rows, first};
    return shows_at(cut, kind);
  };
  const int64_t rows =
      lead_of(shards_.back()).begin + lead_of(shards_.back()).rows - lead_of(shards_[0]).begin;
  for (int64_t group = 2; group <= kLargestGroup && 2 * group <= rows; ++group) {
    const int64_t uneven = 3 * group <= rows ? 3 * group : 2 * group - 1;
    if (unit % group != 0 || ((3 * group <= rows || is_count) && shows_with(group, uneven)))
      continue;
    if (shards_.size() > 1 || !shows_with(rows / group / 2 * group, rows)) return false;
  }
  return true;
}

bool Examination::shows_at(Trial cut, Observed::Kind kind) const {
  const bool may_have_gradients =
      cut.has_gradients && (cut.lead().rows <= most_rows(true) || is_small(subject_.wrapper));
  cut.has_gradients = kind == Observed::Kind::kGradient;
  if (cut.has_gradients && !may_have_gradients) return true;
  Verdict verdict = compare(subject_, cut, 1);
  if (verdict.kind == kUnknown && may_have_gradients && !std::exchange(cut.has_gradients, true))
    verdict = compare(subject_, cut, 1);
  return verdict.kind == kDiffers && (!verdict.many.shards_disagree || shards_.size() == 1);
}

bool Examination::master_is_like_spares(Trial trial) const {
  if (!Spares::of(subject_.wrapper)->may_differ()) return true;
  trial.has_gradients = false;
  const auto whole = [&](bool on_spares) {
    return [&, on_spares](int probe) {
      trial.terms = {.on_spares = on_spares};
      return observe(subject_, trial, 0, probe);
    };
  };
  return judge(whole(true), whole(false), 1, {}).kind != kDiffers;
}

std::optional<Finding> Examination::compare_members() const {
  Trial trial = with_few_of_others();
  trial.lead() = {.rows = std::min(kRows[0], lead_of(shards_[0]).rows)};
  trial.has_gradients = true;
  const Verdict verdict = compare_replicas(subject_, trial, 1);
  return verdict.kind == kDiffers ? std::optional(Finding{verdict.text, kStaleMember})
                                  : std::nullopt;
}

}  // namespace tutti::dp::internal
