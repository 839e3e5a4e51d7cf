#pragma once

#include <absl/strings/str_format.h>

#include <chrono>
#include <cmath>
#include <string>

#include "tutti/internal/app/logging.h"

namespace tutti::nas::internal {

// Logs now and then how long a search will still take, from its speed in this process so far. Work
// is counted in forward passes of one image. Not thread-safe.
class TimeLeft {
 public:
  static constexpr double kTrainingPass = 3;
  // It has no gradients for the weights, and most candidates are smaller than the finalists.
  static constexpr double kScreeningPass = 1.5;

  void set_left(double work) { left_ = work; }

  void advance(double work) {
    done_ += work;
    left_ -= work;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    if (seconds < next_report_ || left_ <= 0) return;
    next_report_ = seconds + kSecondsBetweenReports;
    const auto left = std::llround(seconds * left_ / done_);
    LOG(INFO) << absl::StrFormat("About %d:%02d:%02d left in the search", left / 3600,
                                 left / 60 % 60, left % 60);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr double kSecondsBetweenReports = 30;

  Clock::time_point start_ = Clock::now();
  double done_ = 0;
  double left_ = 0;
  double next_report_ = 5;
};

}  // namespace tutti::nas::internal
