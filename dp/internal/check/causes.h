#pragma once

#include <optional>
#include <string>

#include "tutti/dp/internal/check/trial.h"

// Says why one device and many differ, and what to change.
namespace tutti::dp::internal {

struct Finding {
  // What differs, and by how much.
  std::string difference;
  // Whole sentences: the cause and its remedy.
  std::string cause;
  bool is_count = false;
};

inline constexpr const char* kStaleMember =
    "A member differs between the replicas, as it does when it is set on module() alone. Set it on "
    "all of them, as in parallel.for_each_replica([](auto& net) { net->temperature = 0.5; }). If "
    "it is a tensor, pass it to register_buffer, or to register_parameter if it is trained.";

inline constexpr const char* kNoMarker =
    "A result has no marker. Return a total or a count as dp::sum(value), a mean as dp::Loss{sum, "
    "count}, what is the same on every replica as dp::shared(value), and what has its rows on "
    "another axis as dp::along(axis, value).";

// Runs further experiments, for a trial whose `verdict` is that it differs.
Finding explain(const Subject& subject, const Trial& trial, const Verdict& verdict);

// Runs the trial's rows whole on the real master and on another real replica.
Verdict compare_replicas(const Subject& subject, Trial trial, size_t replica);

}  // namespace tutti::dp::internal
