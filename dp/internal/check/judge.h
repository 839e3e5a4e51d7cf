#pragma once

#include <functional>
#include <string>

#include "tutti/dp/internal/check/outcome.h"

// Tells a difference between two ways of running a function from rounding.
namespace tutti::dp::internal {

// Runs the function in one way. Under a `probe` other than 0, rounding goes otherwise, by that
// number.
using Experiment = std::function<Outcome(int probe)>;

struct Verdict {
  enum class Kind {
    kSame,
    // They differ plainly, but no more than the function differs from itself.
    kNoisy,
    kDiffers,
    // A run has failed, or has values that are not finite where the other has none.
    kUnknown,
  };
  Kind kind = Kind::kUnknown;
  Outcome one{};
  Outcome many{};
  // For kDiffers: what the first difference is in, and all of them in words.
  Observed::Kind first = Observed::Kind::kLoss;
  std::string text{};
};

// Enough that chance, such as a coin that the function tosses itself, does not look like a
// difference.
inline constexpr int kProbesToBeSure = 8;

// A difference counts only if it stays, in each of the probes, far above what they do to `one`.
// Probes are run only while one is left. `names` say how each side was computed.
Verdict judge(const Experiment& one, const Experiment& many, int probes,
              const std::pair<std::string, std::string>& names);

}  // namespace tutti::dp::internal
