#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

namespace tutti::dp {

namespace internal {
class Communicator;
class Peers;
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
// Every rank must make the same calls in the same order, from one thread at a time. A call throws
// std::runtime_error if a rank has died or does not answer in time, and so does every later call.
class ProcessGroup {
 public:
  // This process alone.
  ProcessGroup() = default;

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
  friend class internal::Peers;
  struct State;

  // For tensors on the host.
  internal::Communicator& host() const;
  // A communicator of its own for tensors on `device`: NCCL if every rank can use it, or else Gloo.
  std::unique_ptr<internal::Communicator> connect(c10::Device device) const;

  std::shared_ptr<State> state_;
};

}  // namespace tutti::dp
