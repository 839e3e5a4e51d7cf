#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/dp/internal/lockstep/shards.h"
#include "tutti/dp/internal/transports/communicator.h"

namespace tutti::dp::internal {

// Every member's rows, and where this member's own begin.
struct Gathered {
  at::Tensor all;
  int64_t offset = 0;
  // What the ranks that took part sent along.
  std::vector<int64_t> numbers{};
};

// A tensor, and a name that pairs it with those of the other ranks.
struct Term {
  std::string name;
  at::Tensor tensor;
};

// The ranks that take part in a wrapper's calls. Before any data moves they exchange a header, so
// a rank that has failed, has no rows, or wants another collective is seen and never waited for. An
// exception from begin(), gather() or end() ends the call on every rank alike.
//
// A process that is alone has one of these too. It exchanges nothing and keeps no state, and each
// function gives what it would for one rank.
class Ranks {
 public:
  // Every rank of the group must make one.
  Ranks(ProcessGroup group, c10::Device device, Shards shards);
  // One without fixed shards.
  static Ranks& alone();

  bool is_alone() const { return control_ == nullptr; }
  bool has_group_of(const Ranks& other) const { return control_ == other.control_; }
  int rank() const { return group_.rank(); }
  int size() const { return group_.size(); }
  const Shards& shards() const { return shards_; }
  // The wrapper's number in the group.
  int wrapper() const { return wrapper_; }
  c10::Device device() const { return device_; }

  // These are only for a process that is not alone.
  Control& control() const { return *control_; }
  Communicator& host() const { return control_->host(); }
  // For gradients and weights. It is apart from gather()'s, since the ranks may start a bucket at
  // different points between two gathers.
  Communicator& bulk() const { return *bulk_; }

  // Holds the group for one call.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> hold() const;

  // Every rank's bytes, or numbers, outside the replicas' work. The ranks must agree on `what`.
  std::vector<std::string> all_gather(const std::string& what, const std::string& bytes) const;
  template <class Number>
  std::vector<std::vector<Number>> all_gather(const std::string& what,
                                              const std::vector<Number>& own) const {
    const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Number));
    std::vector<std::vector<Number>> all;
    for (const auto& other : all_gather(what, bytes)) {
      auto& numbers = all.emplace_back(other.size() / sizeof(Number));
      other.copy(reinterpret_cast<char*>(numbers.data()), other.size());
    }
    return all;
  }
  // Throws `failure`, or another rank's.
  void share_failure(const std::string& what, const std::exception_ptr& failure) const;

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

  // Adds up the ranks' tensors, which have a type_in_transit.
  at::Tensor sum(const std::string& what, const at::Tensor& tensor);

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
  Control* control_;
  c10::Device device_;
  Shards shards_;
  int wrapper_ = 0;
  std::unique_ptr<Communicator> bulk_;
  std::unique_ptr<Communicator> activations_;
  bool idle_ = false;
  std::atomic<bool> exchanges_in_backward_ = false;
  bool committed_ = false;
  // Why the call is over, if it is.
  std::exception_ptr ended_;
};

}  // namespace tutti::dp::internal
