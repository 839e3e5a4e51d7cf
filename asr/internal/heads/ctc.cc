#include "tutti/asr/internal/heads/ctc.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/ctc_loss.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>

#include "tutti/asr/internal/heads/search_paths.h"
#include "tutti/internal/base/log_add.h"

namespace tutti::asr::internal {
namespace {

// `best` and `scores` are each frame's likeliest class and its log-probability.
Hypothesis collapse(std::span<const int64_t> best, const float* scores, int64_t blank) {
  Hypothesis result;
  for (size_t t = 0; t < best.size(); ++t) {
    result.log_probability += scores[t];
    if (best[t] == blank) continue;
    if (t == 0 || best[t] != best[t - 1]) {
      result.tokens.push_back(best[t]);
      result.frames.push_back(static_cast<int64_t>(t));
      result.probabilities.push_back(0);
    }
    result.probabilities.back() = std::max(result.probabilities.back(), std::exp(scores[t]));
  }
  return result;
}

// So many prefixes within hot words are kept, up to so many nats behind. A prefix costs no step of
// a network.
constexpr int64_t kHotPrefixes = 200;
constexpr double kHotPrefixMargin = 14;
// Higher than a transducer's, since CTC is surer of its wrong spellings.
constexpr double kCtcRefund = 0.9;

struct Prefix {
  double total() const { return base_internal::log_add(in_blank, in_token); }

  // The times are those of the likeliest way here: `path`, and then `last` unless that has no
  // token.
  SearchPaths::Id path = 0;
  Emission last{};
  double likeliest_way = -HUGE_VAL;
  // The log-probabilities of its alignments that end in a blank, and in its last token, with the
  // refunds.
  double in_blank = -HUGE_VAL;
  double in_token = -HUGE_VAL;
  Hotwords::Node node = Hotwords::kOutside;
  Hotwords::Account account{};
};

// A token's probability is its highest over the frames that it lasts.
void take_peaks(const float* scores, int64_t frames, int64_t classes, Hypothesis& heard) {
  for (size_t i = 0; i < heard.tokens.size(); ++i) {
    for (int64_t t = heard.frames[i];
         t < (i + 1 < heard.tokens.size() ? heard.frames[i + 1] : frames); ++t)
      heard.probabilities[i] =
          std::max(heard.probabilities[i], std::exp(scores[t * classes + heard.tokens[i]]));
  }
}

Hypothesis prefix_search(const float* scores, int64_t frames, int64_t classes,
                         const SearchOptions& search) {
  SearchPaths paths;
  std::vector<Prefix> kept = {{.in_blank = 0}};
  for (int64_t t = 0; t < frames; ++t) {
    const std::span row(scores + t * classes, classes);
    const std::vector<int64_t> tokens = top_classes(row.first(classes - 1), search.beam);
    const double bar = kept[0].total() + std::max(row.back(), row[tokens[0]]) - kHotPrefixMargin;
    std::map<SearchPaths::Spelling, Prefix> next;
    const auto offer = [&](const Prefix& parent, const Hotwords::Step& step, double in_blank,
                           double in_token, const Hotwords::Account& account) {
      if (step.node != Hotwords::kOutside && std::max(in_blank, in_token) < bar) return;
      const double way = base_internal::log_add(in_blank, in_token);
      if (std::isinf(way)) return;
      Prefix& prefix = next[paths.spelling(parent.path, step)];
      prefix.in_blank = base_internal::log_add(prefix.in_blank, in_blank);
      prefix.in_token = base_internal::log_add(prefix.in_token, in_token);
      if (way <= prefix.likeliest_way) return;
      prefix = {parent.path, {step, t}, way, prefix.in_blank, prefix.in_token, step.node, account};
    };
    for (const Prefix& prefix : kept) {
      const int64_t last = paths.last_token(prefix.path);
      const double total = prefix.total();
      Hotwords::Account staying = prefix.account;
      staying.cost -= last < 0 ? row.back() : std::max(row.back(), row[last]);
      offer(prefix, {.token = -1, .node = prefix.node}, total + row.back(),
            last < 0 ? -HUGE_VAL : prefix.in_token + row[last], staying);
      search.hot().for_steps(prefix.node, last, tokens, [&](const Hotwords::Step& step) {
        Hotwords::Account account = prefix.account;
        const double refund = account.take(step, row[step.token], kCtcRefund);
        offer(prefix, step, -HUGE_VAL,
              (step.token == last ? prefix.in_blank : total) + row[step.token] + refund, account);
      });
    }
    kept = best_of(next, search.beam, kHotPrefixes);
    for (Prefix& prefix : kept) prefix.path = paths.extend(prefix.path, prefix.last);
  }
  std::erase_if(kept, [&](const Prefix& prefix) { return !search.hot().is_whole(prefix.node); });
  const Prefix& best = *std::ranges::max_element(kept, {}, &Prefix::total);
  Hypothesis heard = paths.hypothesis(best.path, best.total() - best.account.refunds, search.hot());
  take_peaks(scores, frames, classes, heard);
  return heard;
}

}  // namespace

int64_t ctc_min_frames(std::span<const int64_t> target) {
  int64_t frames = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) frames += target[i] == target[i - 1] ? 1 : 0;
  return frames;
}

at::Tensor ctc_losses(const at::Tensor& logits, at::IntArrayRef frames, const at::Tensor& targets,
                      at::IntArrayRef target_lengths) {
  const at::Tensor log_probs =
      logits.log_softmax(2, c10::promoteTypes(logits.scalar_type(), at::kFloat)).transpose(0, 1);
  return at::ctc_loss(log_probs, targets, frames, target_lengths, /*blank=*/logits.size(2) - 1,
                      at::Reduction::None, /*zero_infinity=*/true);
}

std::vector<Hypothesis> ctc_search(const at::Tensor& logits, at::IntArrayRef frames,
                                   const SearchOptions& search) {
  const int64_t classes = logits.size(2);
  at::Tensor scores = logits.to(at::kFloat).log_softmax(2);
  at::Tensor best;
  const bool is_greedy = search.beam == 1 && search.hot().empty();
  if (is_greedy) {
    // Only the winners leave the device.
    std::tie(scores, best) = scores.max(2);
    best = best.cpu().contiguous();
  }
  scores = orderable(scores.cpu().contiguous());
  std::vector<Hypothesis> results;
  for (int64_t row = 0; row < std::ssize(frames); ++row) {
    const float* own = scores[row].data_ptr<float>();
    results.push_back(is_greedy ? collapse(std::span(best[row].data_ptr<int64_t>(), frames[row]),
                                           own, classes - 1)
                                : prefix_search(own, frames[row], classes, search));
  }
  return results;
}

CtcHeadImpl::CtcHeadImpl(int64_t width, int64_t classes) {
  output = register_module("output", Linear(width, classes));
}

at::Tensor CtcHeadImpl::loss(const at::Tensor& encoded, at::IntArrayRef frames,
                             const at::Tensor& targets, at::IntArrayRef target_lengths) {
  return ctc_losses(output(encoded), frames, targets, target_lengths);
}

std::vector<Hypothesis> CtcHeadImpl::decode(const at::Tensor& encoded, at::IntArrayRef frames,
                                            const SearchOptions& search) {
  return ctc_search(output(encoded), frames, search);
}

}  // namespace tutti::asr::internal
