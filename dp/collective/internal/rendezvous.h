#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/dp/collective/internal/peers.h"
#include "tutti/dp/collective/internal/waiter.h"

namespace tutti::dp::internal {

// Thrown in a replica that was waiting for one that failed. It is never the root cause.
struct Released : std::runtime_error {
  Released() : std::runtime_error("released from a collective because another replica failed") {}
};

struct RendezvousOptions {
  // True if each replica runs its own backward, where it meets the others again. Otherwise the
  // caller runs it, maybe on one thread, so a collective's graph must span the replicas.
  bool own_backward = false;
  // Micro-batches run one after another, so they cannot meet.
  bool micro_batches = false;
  // The other ranks, if they take part.
  Peers* peers = nullptr;
};

// Where the replicas of one call meet for collectives. Each has a seat; idle replicas have none.
class Rendezvous {
 public:
  Rendezvous(std::vector<size_t> replicas, const RendezvousOptions& options);

  const RendezvousOptions& options() const { return options_; }
  size_t replica(size_t seat) const { return replicas_[seat]; }
  bool is_alone() const {
    return replicas_.size() == 1 && !options_.peers && !options_.micro_batches;
  }

  // Joins every seat's `rows` along axis 0, on their device. Throws if the seats disagree on
  // `what`, or one has left or failed.
  Gathered gather(size_t seat, std::string what, const at::Tensor& rows);

  void leave(size_t seat);
  void fail();

 private:
  struct Place {
    std::string what;
    at::Tensor rows;
    Gathered result;
    // The last round that this seat entered.
    std::atomic<int64_t> round = 0;
    std::atomic<bool> left = false;
  };

  void combine();
  [[noreturn]] void disagree(size_t seat, size_t other, bool other_left) const;

  const std::vector<size_t> replicas_;
  const RendezvousOptions options_;
  std::vector<Place> places_;
  std::atomic<int64_t> finished_round_ = 0;
  std::atomic<bool> failed_ = false;
  Waiter waiter_;
};

// Seats this thread while it lives, so that collectives find their way.
class Seat {
 public:
  Seat(Rendezvous& rendezvous, size_t index);
  Seat(const Seat&) = delete;
  ~Seat();

  // Null outside a replica.
  static Seat* current();

  Rendezvous& rendezvous;
  const size_t index;
  int64_t collectives = 0;
  // Differentiable results. The replica's backward must pass through all of them, even those that
  // its own loss ignores, since the other replicas' losses depend on what it put in.
  std::vector<at::Tensor> outputs;

 private:
  Seat* outer_;
};

}  // namespace tutti::dp::internal
