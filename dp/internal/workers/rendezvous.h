#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/dp/internal/lockstep/ranks.h"
#include "tutti/dp/internal/workers/waiter.h"

namespace tutti::dp::internal {

// Thrown in a replica that was waiting for one that failed. It is never the root cause.
struct Released : std::runtime_error {
  Released() : std::runtime_error("released from a collective because another replica failed") {}
};

// What a member brings to a meeting, and what it takes away.
struct Piece {
  at::Tensor tensor;
  int64_t number = 0;
};

// What the first member has taken away from its meetings.
struct MeetingLog {
  std::vector<std::pair<std::string, Piece>> results;
  bool is_open = true;
};

struct RendezvousOptions {
  // True if each replica runs its own backward, where it meets the others again. After
  // dp::parallel_apply the caller runs it, maybe on one thread, so a collective's graph must span
  // the replicas.
  bool own_backward = false;
  // True if the batch is one of several in a window.
  bool accumulates = false;
  // If the members cannot meet, why not. It completes "... needs the whole batch at once, which".
  const char* obstacle = nullptr;
  // Never null.
  Ranks* ranks = &Ranks::alone();
  MeetingLog* log = nullptr;
  // For a lone member that repeats its part of an earlier call: it stands in for the others.
  const MeetingLog* script = nullptr;
};

// Where the replicas of one call meet for collectives. Its members are the replicas that have rows,
// numbered from 0.
class Rendezvous {
 public:
  Rendezvous(std::vector<size_t> replicas, const RendezvousOptions& options);

  const RendezvousOptions& options() const { return options_; }
  bool is_alone() const {
    return replicas_.size() == 1 && !options_.obstacle && !options_.script &&
           options_.ranks->is_alone() && !options_.ranks->shards().are_fixed();
  }

  // The first member's `combine` replaces every member's piece by its result. Throws if the members
  // disagree on `what`, or one has left or failed.
  using Combine = std::function<void(std::vector<Piece>&)>;
  Piece meet(size_t member, std::string what, Piece piece, const Combine& combine);

  // A meeting that only those wait for who want its result, at most once in a call. Every member
  // posts a piece, and the last to do so combines them. collect() throws if a member is at another
  // meeting instead, or has failed.
  void post(size_t member, Piece piece, const Combine& combine);
  Piece collect(size_t member);

  // Waits for `done`, but not while a member waits in meet() or for a lane, nor after a failure.
  // Whoever makes `done` true must call notify().
  void pause_until(const std::function<bool()>& done);
  void notify() { waiter_.notify(); }

  // Waits until fewer than `lanes` of the members `before` are still running. meet() and collect()
  // need all members at once, and so end the wait.
  void wait_for_lane(const std::vector<size_t>& before, size_t lanes);

  void leave(size_t member);
  void fail();

 private:
  struct Place {
    std::string what;
    Piece piece;
    // The last round that this member entered.
    std::atomic<int64_t> round = 0;
    std::atomic<bool> has_posted = false;
    std::atomic<bool> left = false;
  };

  [[noreturn]] void disagree(size_t member, size_t other, bool other_left) const;

  const std::vector<size_t> replicas_;
  const RendezvousOptions options_;
  std::vector<Place> places_;
  std::atomic<int64_t> finished_round_ = 0;
  // By member.
  std::vector<Piece> posts_;
  std::atomic<size_t> posted_ = 0;
  std::atomic<bool> posts_combined_ = false;
  std::atomic<size_t> queued_ = 0;
  std::atomic<bool> needs_all_ = false;
  std::atomic<bool> failed_ = false;
  Waiter waiter_;
};

}  // namespace tutti::dp::internal
