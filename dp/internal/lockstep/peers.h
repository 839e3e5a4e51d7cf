#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/dp/internal/transports/communicator.h"

namespace tutti::dp::internal {

// Every member's rows, and where this member's own begin.
struct Gathered {
  at::Tensor all;
  int64_t offset = 0;
  // What the ranks that took part sent along.
  std::vector<int64_t> numbers{};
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

  // Says that the backward pass of this call will exchange gradients of collectives.
  void expect_exchanges_in_backward() { exchanges_in_backward_ = true; }
  // Whether bulk() may be used before end(). If the caller will `wait` for it, or its kernels spin
  // on a device, every rank must go on to all its operations without waiting for another on the
  // host. So the ranks first meet, and none starts while exchanges are still to come. All ranks
  // with rows get the same answer.
  bool start_overlap(bool wait);
  // Whether they have met for that. A rank must then start its operations before it calls end().
  bool is_committed() const { return committed_; }

  // Returns each rank's rows. The ranks must agree on `what`. `failure` is this rank's, if any.
  std::vector<int64_t> begin(const std::string& what, int64_t rows,
                             const std::exception_ptr& failure);

  // Joins the ranks' tensors along axis 0. They must agree on `what`, which covers the other axes.
  // A small tensor on the host stays there.
  Gathered gather(const std::string& what, const at::Tensor& rows, int64_t number = 0);

  // Adds up the ranks' tensors, which have a type_in_transit. One that is not `present` only gives
  // the shape, and the sum is undefined if none is.
  at::Tensor sum(const std::string& what, const at::Tensor& tensor, bool present = true);

  // Throws `failure` or another rank's. A rank without rows serves the others' gathers here, and
  // calls `catch_up` if they start an overlap.
  // Returns the bits that are set in any rank's `flags`.
  int64_t end(const std::exception_ptr& failure, int64_t flags = 0,
              const std::function<void()>& catch_up = {});

 private:
  Control::Messages exchange(const Control::Header& own, const std::string& what,
                             const std::exception_ptr& failure, const at::Tensor& payload = {});
  Control::Messages post(Control::Header own, const std::string& what, const at::Tensor& bytes);
  at::Tensor gather_bytes(const Control::Messages& messages, const at::Tensor& own);
  at::Tensor sum_bytes(const Control::Messages& messages, const at::Tensor& own);

  ProcessGroup group_;
  int wrapper_;
  c10::Device device_;
  std::unique_ptr<Communicator> bulk_;
  std::unique_ptr<Communicator> activations_;
  bool idle_ = false;
  std::atomic<bool> exchanges_in_backward_ = false;
  bool committed_ = false;
  // Why the call is over, if it is.
  std::exception_ptr ended_;
};

}  // namespace tutti::dp::internal
