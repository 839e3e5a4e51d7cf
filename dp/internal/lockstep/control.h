#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/transports/communicator.h"
#include "tutti/internal/base/process.h"

namespace tutti::dp::internal {

struct Membership;
class OpenGroups;
class WaitLog;

// The hosts' channel of one process group. Whatever a rank does with the others starts here, with a
// header of fixed size that names it. So ranks that make different calls still exchange matching
// messages, and all of them throw at once.
class Control {
 public:
  enum class State : int64_t { kCall, kGather, kSum, kOverlap, kEnd, kIdle, kFailed };
  struct Header {
    State state = State::kCall;
    int64_t what = 0;
    // The caller's own use.
    int64_t number = 0;
    int64_t extra = 0;
    int64_t bytes = 0;
    int64_t has_payload = 0;
  };
  struct Messages {
    // By rank.
    std::vector<Header> headers;
    // [ranks, payload_bytes()]
    at::Tensor payloads;
  };

  // Waits for the other ranks.
  explicit Control(const Membership& membership);
  ~Control();

  int rank() const;
  int size() const;
  bool is_forked() const { return process_.is_forked(); }

  // Holds the group for one call, so that the calls of several threads take turns.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> hold();
  // Tells hold() that this thread serves a call, and so must not wait for one to end.
  static void mark_worker_thread();

  // Throws on every rank if one has a `failure`, or if they disagree on the state or on `what`.
  // A rank that is idle may differ from all but those that call, and one that ends from those that
  // start an overlap. `payload` is bytes.
  Messages exchange(Header own, const std::string& what, const std::exception_ptr& failure,
                    const at::Tensor& payload = {});
  int64_t exchanges() const { return exchanges_; }
  int64_t payload_bytes() const { return payload_bytes_; }

  // Every rank's bytes, in a call that starts as exchange() does.
  std::vector<std::string> all_gather(const std::string& what, const std::string& bytes);

  // The same among those ranks that come within a few seconds. The others are not disturbed.
  std::vector<std::optional<std::string>> gather_from_those_present(const std::string& bytes);

  // Runs `wait`, and says in the log for whom if it takes long. Every rank must make the same ones.
  void logged(const char* what, const Communicator::Wait& wait);

  // For tensors on the host, once a header has shown that the ranks are in step.
  Communicator& host() { return *host_; }
  // A communicator of its own for tensors on `device`: NCCL if every rank can use it, or else one
  // like host().
  std::unique_ptr<Communicator> connect(c10::Device device);

  OpenGroups& nccl_groups();

  // Numbers the group's wrappers from 1, alike on every rank.
  int next_wrapper() { return ++wrappers_; }

 private:
  Membership next_membership();
  std::unique_ptr<Communicator> share_memory();
  std::vector<std::string> gather_in_step(const std::string& bytes);

  base_internal::OwningProcess process_;
  std::unique_ptr<Membership> membership_;
  int64_t payload_bytes_;
  int groups_ = 0;
  int wrappers_ = 0;
  int64_t exchanges_ = 0;
  // The meetings of gather_from_those_present since the last exchange.
  int meetings_ = 0;
  std::unique_ptr<WaitLog> wait_log_;
  std::unique_ptr<Communicator> host_;
  // Set if the ranks went on from Gloo to shared memory. A slower rank may still be reading from
  // it.
  std::unique_ptr<Communicator> first_host_;
  std::recursive_mutex mutex_;
};

}  // namespace tutti::dp::internal
