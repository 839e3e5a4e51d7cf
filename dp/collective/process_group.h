#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

namespace tutti::dp {

class ProcessGroup;

namespace internal {
class Control;
// Null in a group of one.
Control* control_of(const ProcessGroup& group);
bool is_alone_on_purpose(const ProcessGroup& group);
}  // namespace internal

struct ProcessGroupOptions {
  // How long a rank waits for the others, at start-up and in every exchange.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

// The processes of one job, joined through c10d. Copies refer to the same group.
//
//   auto group = dp::ProcessGroup::from_environment();
//   dp::DataParallel parallel(factory, device::select("auto"), {.group = group});
//
// Every rank must make the same calls in the same order, or all get a std::runtime_error that names
// each one's call. A call also throws that if a rank has died or does not answer in time, and then
// so does every later call.
class ProcessGroup {
 public:
  // This process alone. Under a launcher, a wrapper refuses to train with it.
  ProcessGroup() = default;
  // This process by itself on purpose, even under a launcher.
  static ProcessGroup alone();

  // Joins the ranks that torchrun, //dp:launch, mpirun or srun started; without a launcher, this
  // process alone. While a group lives, later calls return it. Throws std::invalid_argument for a
  // malformed variable, and std::runtime_error if the ranks cannot connect.
  static ProcessGroup from_environment(const ProcessGroupOptions& options = {});

  int rank() const;
  int size() const;
  // The same among the ranks on this machine.
  int local_rank() const;
  int local_size() const;

  // Returns once every rank has called it.
  void barrier() const;

  // Every rank's bytes, in order of rank.
  std::vector<std::string> all_gather(const std::string& bytes) const;

 private:
  friend internal::Control* internal::control_of(const ProcessGroup& group);
  friend bool internal::is_alone_on_purpose(const ProcessGroup& group);
  struct State;

  std::shared_ptr<State> state_;
  bool is_alone_on_purpose_ = false;
};

}  // namespace tutti::dp
