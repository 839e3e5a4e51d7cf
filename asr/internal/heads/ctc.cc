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
    if (best[t] == blank || (t > 0 && best[t] == best[t - 1])) continue;
    result.tokens.push_back(best[t]);
    result.frames.push_back(static_cast<int64_t>(t));
  }
  return result;
}

struct Prefix {
  // The times are those of the likeliest way here: `path`, and then `token` unless that is -1.
  SearchPaths::Id path = 0;
  int64_t token = -1;
  double likeliest_way = -HUGE_VAL;
  // The log-probabilities of its alignments that end in a blank, and in its last token.
  double in_blank = -HUGE_VAL;
  double in_token = -HUGE_VAL;

  double total() const { return base_internal::log_add(in_blank, in_token); }
};

Hypothesis prefix_search(const float* scores, int64_t frames, int64_t classes, int64_t beam) {
  SearchPaths paths;
  std::vector<Prefix> kept = {{.in_blank = 0}};
  for (int64_t t = 0; t < frames; ++t) {
    const std::span row(scores + t * classes, classes);
    const std::vector<int64_t> tokens = top_classes(row.first(classes - 1), beam);
    std::map<SearchPaths::Spelling, Prefix> next;
    const auto offer = [&](SearchPaths::Id path, int64_t token, double in_blank, double in_token) {
      const double way = base_internal::log_add(in_blank, in_token);
      if (std::isinf(way)) return;
      Prefix& prefix = next[token < 0 ? paths.spelling(path) : paths.spelling(path, token)];
      prefix.in_blank = base_internal::log_add(prefix.in_blank, in_blank);
      prefix.in_token = base_internal::log_add(prefix.in_token, in_token);
      if (way <= prefix.likeliest_way) return;
      prefix.path = path;
      prefix.token = token;
      prefix.likeliest_way = way;
    };
    for (const Prefix& prefix : kept) {
      const int64_t last = paths.last_token(prefix.path);
      const double total = prefix.total();
      offer(prefix.path, -1, total + row.back(),
            last < 0 ? -HUGE_VAL : prefix.in_token + row[last]);
      for (const int64_t token : tokens) {
        offer(prefix.path, token, -HUGE_VAL,
              (token == last ? prefix.in_blank : total) + row[token]);
      }
    }
    kept = best_of(next, beam, [](const Prefix& prefix) { return prefix.total(); });
    for (Prefix& prefix : kept) {
      if (prefix.token >= 0) prefix.path = paths.extend(prefix.path, prefix.token, t);
    }
  }
  return paths.hypothesis(kept[0].path, kept[0].total());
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

std::vector<Hypothesis> ctc_search(const at::Tensor& logits, at::IntArrayRef frames, int64_t beam) {
  const int64_t classes = logits.size(2);
  at::Tensor scores = logits.to(at::kFloat).log_softmax(2);
  at::Tensor best;
  if (beam == 1) {
    // Only the winners leave the device.
    std::tie(scores, best) = scores.max(2);
    best = best.cpu().contiguous();
  }
  scores = orderable(scores.cpu().contiguous());
  std::vector<Hypothesis> results;
  for (int64_t row = 0; row < std::ssize(frames); ++row) {
    const float* own = scores[row].data_ptr<float>();
    results.push_back(beam == 1 ? collapse(std::span(best[row].data_ptr<int64_t>(), frames[row]),
                                           own, classes - 1)
                                : prefix_search(own, frames[row], classes, beam));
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
                                            int64_t beam) {
  return ctc_search(output(encoded), frames, beam);
}

}  // namespace tutti::asr::internal
