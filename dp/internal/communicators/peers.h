#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/communicators/communicator.h"
#include "tutti/dp/internal/communicators/control.h"

namespace tutti::dp::internal {

// Every member's rows, and where this member's own begin.
struct Gathered {
  at::Tensor all;
  int64_t offset = 0;
};

// Keeps the ranks in step during the calls of one wrapper. Before any data moves they exchange a
// header, so a rank that has failed, has no rows, or wants another collective is seen and never
// waited for. An exception from begin(), gather() or end() ends the call on every rank alike.
class Peers {
 public:
  Peers(ProcessGroup group, c10::Device device);

  const ProcessGroup& group() const { return group_; }
  Control& control() const { return *control_of(group_); }
  // The wrapper's number in the group.
  int wrapper() const { return wrapper_; }
  c10::Device device() const { return device_; }
  Communicator& host() const { return control().host(); }
  // For gradients and weights. It is apart from gather()'s, since the ranks may start a bucket at
  // different points between two gathers.
  Communicator& bulk() const { return *bulk_; }
  // Whether bulk() may be used before end(). NCCL can deadlock if ranks use two communicators in
  // different orders, so on GPUs a gather rules that out for the rest of the call.
  bool may_overlap() const { return !device_.is_cuda() || !gathered_; }

  // Returns each rank's rows. The ranks must agree on `what`. `failure` is this rank's, if any.
  std::vector<int64_t> begin(const std::string& what, int64_t rows,
                             const std::exception_ptr& failure);

  // Joins the ranks' tensors along axis 0. They must agree on `what`, which covers the other axes.
  // A small tensor on the host stays there.
  Gathered gather(const std::string& what, const at::Tensor& rows);

  // Throws `failure` or another rank's. A rank without rows serves the others' gathers here.
  // Returns the bits that are set in any rank's `flags`.
  int64_t end(const std::exception_ptr& failure, int64_t flags = 0);

 private:
  Control::Messages exchange(const Control::Header& own, const std::string& what,
                             const std::exception_ptr& failure, const at::Tensor& payload = {});
  at::Tensor gather_bytes(const Control::Messages& messages, const at::Tensor& own);

  ProcessGroup group_;
  int wrapper_;
  c10::Device device_;
  std::unique_ptr<Communicator> bulk_;
  std::unique_ptr<Communicator> activations_;
  bool idle_ = false;
  std::atomic<bool> gathered_ = false;
  // Why the call is over, if it is.
  std::exception_ptr ended_;
};

}  // namespace tutti::dp::internal
