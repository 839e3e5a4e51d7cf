#include "tutti/internal/job/ranks.h"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <vector>

#include "tutti/internal/base/errors.h"

namespace tutti::job {

void on_every_rank(const dp::ProcessGroup& group, const std::function<void()>& work) {
  std::string outcome;  // Empty for success, so a failure has a mark in front.
  try {
    work();
  } catch (const std::exception& error) {
    outcome = "!" + base_internal::message_of(error);
  }
  const std::vector<std::string> outcomes = group.all_gather(outcome);
  const auto failed = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (failed == outcomes.end()) return;
  const bool everywhere = std::ranges::count(outcomes, *failed) == std::ssize(outcomes);
  const std::string where = "rank " + std::to_string(failed - outcomes.begin()) + ": ";
  throw std::runtime_error((everywhere ? "" : where) + failed->substr(1));
}

void on_first_rank(const dp::ProcessGroup& group, const std::function<void()>& work) {
  on_every_rank(group, [&] {
    if (group.rank() == 0) work();
  });
}

std::string from_first_rank(const dp::ProcessGroup& group,
                            const std::function<std::string()>& work) {
  std::string result;
  on_first_rank(group, [&] { result = work(); });
  return group.all_gather(result).front();
}

}  // namespace tutti::job
