#pragma once

#include <deque>
#include <functional>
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

// Compares the ranks' numbers. Those on an accelerator are judged in the next run, so that the host
// does not wait for them.
class LateComparison {
 public:
  // Throws if two ranks' numbers differ. Either list is empty if it has not arrived. `between`
  // names the ranks.
  using Judge = std::function<void(const std::vector<double>&, const std::vector<double>&,
                                   const std::string& between)>;

  // `numbers` are float64. Every rank must call it, and all judge the same lists.
  void run(const Ranks& ranks, const char* what, const at::Tensor& numbers, Judge judge);

 private:
  struct Sample {
    Readback values;
    Judge judge;
  };

  std::deque<Sample> samples_;
};

class DriftCheck {
 public:
  // A prime, so that the checks reach every call of a loop that makes several.
  static constexpr int64_t kPeriod = 7;

  // Counts a call. Every rank must then call run() if this returns true.
  bool is_due() { return calls_++ % kPeriod == 0; }

  int64_t calls() const { return calls_; }

  // Throws std::runtime_error on every rank if the tensors differ.
  void run(const Ranks& ranks, const std::vector<Term>& tensors);

 private:
  int64_t calls_ = 0;
  LateComparison comparison_;
};

// Under Options::same_batch_on_all_ranks each rank computes the loss for itself, and takes its own
// rows of the gradient. That is one loss's gradient only if the ranks' gradients agree.
class GradientCheck {
 public:
  // Counts a backward pass, and compares the first and then one now and then. An undefined gradient
  // counts as zero. Every rank must call it, and throws std::runtime_error if they differ.
  void run(const Ranks& ranks, const std::vector<at::Tensor>& gradients);

 private:
  bool differ(const std::vector<double>& a, const std::vector<double>& b);

  int64_t passes_ = 0;
  // The largest norm of a sketch so far.
  double largest_ = 0;
  LateComparison comparison_;
};

}  // namespace tutti::dp::internal
