#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tutti::dp {

class ProcessGroup;

namespace internal {
class Control;
struct Membership;
// Null in a group of one.
Control* control_of(const ProcessGroup& group);
bool is_alone_on_purpose(const ProcessGroup& group);
}  // namespace internal

struct ProcessGroupOptions {
  // How long a rank waits for the others, at start-up and in every exchange.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

// Processes that work together, joined through c10d. Copies refer to the same group, and a process
// may be in several.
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

  // A new group of `size` processes, with no launcher. Rank 0 listens at `address`, such as
  // "node0:29500", while the group lives. It throws as from_environment does.
  static ProcessGroup join(int rank, int size, const std::string& address,
                           const ProcessGroupOptions& options = {});

  // Returns every rank's string, in order of rank, as MPI_Allgather would. The strings are text,
  // and all have the same length.
  using Exchange = std::function<std::vector<std::string>(const std::string&)>;
  // The same through a channel that the processes have already, with no address to choose. It calls
  // `exchange` a few times, on this thread, and does not keep it.
  static ProcessGroup join(int rank, int size, const Exchange& exchange,
                           const ProcessGroupOptions& options = {});

  int rank() const;
  int size() const;
  // The same among the ranks on this machine.
  int local_rank() const;
  int local_size() const;

  // Returns once every rank has called it.
  void barrier() const;

  // Every rank's bytes, in order of rank.
  std::vector<std::string> all_gather(const std::string& bytes) const;

  // These are for use between a wrapper's calls. Each returns a new tensor on the device of this
  // rank's, with the same bits on every rank. A backward pass that reaches it throws. If the
  // tensors do not fit together, every rank throws std::invalid_argument, and the group goes on.

  // The sum, added in order of rank. The tensors must agree in shape and dtype. Booleans are
  // counted.
  at::Tensor all_reduce(const at::Tensor& tensor) const;
  // [rows, ...] -> [all ranks' rows, ...]. The rows may differ, and a rank may have none.
  at::Tensor all_gather(const at::Tensor& tensor) const;
  // The tensor of rank `root`, whatever the others' shapes and types are.
  at::Tensor broadcast(const at::Tensor& tensor, int root = 0) const;

 private:
  friend internal::Control* internal::control_of(const ProcessGroup& group);
  friend bool internal::is_alone_on_purpose(const ProcessGroup& group);
  struct State;

  explicit ProcessGroup(const internal::Membership& membership);

  std::shared_ptr<State> state_;
  bool is_alone_on_purpose_ = false;
};

}  // namespace tutti::dp
