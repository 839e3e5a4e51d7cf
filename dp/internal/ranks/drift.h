#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/tensors/readback.h"

// Notices when tensors that should be the same on all ranks are not, as when one rank alone has
// loaded a checkpoint. The ranks compare two numbers for each tensor, a weighted sum and its norm.
namespace tutti::dp::internal {

// float64 [tensors, 2], on `device`.
at::Tensor fingerprints(const std::vector<Term>& tensors, c10::Device device);

// The place of the first of `tensors` whose fingerprints differ by more than the rounding of
// different processors could explain.
std::optional<size_t> first_drifted(const std::vector<double>& a, const std::vector<double>& b,
                                    const std::vector<double>& tolerances);
std::vector<double> drift_tolerances(const std::vector<Term>& tensors);

class DriftCheck {
 public:
  // A prime, so that the checks reach every call of a loop that makes several.
  static constexpr int64_t kPeriod = 7;

  // Counts a call. Every rank must then call run() if this returns true.
  bool is_due() { return calls_++ % kPeriod == 0; }

  int64_t calls() const { return calls_; }

  // Throws std::runtime_error on every rank if the tensors differ. Those on an accelerator are
  // judged in the next run, so that the host does not wait for them.
  void run(const Ranks& ranks, const std::vector<Term>& tensors);

 private:
  struct Sample {
    int64_t call;
    std::vector<std::string> names;
    std::vector<double> tolerances;
    Readback values;
  };

  int64_t calls_ = 0;
  std::deque<Sample> samples_;
};

}  // namespace tutti::dp::internal
