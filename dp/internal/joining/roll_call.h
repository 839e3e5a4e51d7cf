#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/dp/internal/joining/job_identity.h"
#include "tutti/dp/internal/joining/membership.h"

// Brings together the processes of one attempt at a job, in a store that may hold what earlier
// attempts left. No number in the environment tells attempts apart: each of torchrun's agents
// counts restarts for itself. So rank 0 draws a new number from the store, and the others answer
// under the newest number, again and again until a living rank 0 has confirmed their own answer.
namespace tutti::dp::internal {

struct Roll {
  // For this attempt's keys. It is the same on all ranks, and no earlier attempt had it.
  std::string prefix;
  // Every rank's note.
  std::vector<std::string> notes;
};

struct Attendee {
  int rank = 0;
  int size = 1;
  JobIdentity job = {};
  // The store outlives its rank 0, so the next program of a script may find the last one's job.
  bool store_is_reused = false;
  // One line.
  std::string note = {};
  const char* call = kFromEnvironment;
};

// The store's rank 0 is of another job. The message names both.
struct OtherJob : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The store closed before it had a round for this process, so it may have been an earlier group's.
struct StoreLeft : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Logs whom it is waiting for, and throws a std::runtime_error that names them if the deadline
// passes or the store fails. A stranger throws OtherJob, and writes nothing to the store.
Roll call_roll(c10d::Store& store, const Attendee& attendee,
               std::chrono::steady_clock::time_point deadline);

}  // namespace tutti::dp::internal
