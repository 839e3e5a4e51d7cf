#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <string>
#include <vector>

// Brings together the processes of one attempt at a job, in a store that may hold what earlier
// attempts left. No number in the environment tells attempts apart: each of torchrun's agents
// counts restarts for itself. So rank 0 draws a new number from the store, and the others answer
// under the newest number, again and again until a living rank 0 has confirmed their own answer.
namespace tutti::dp::internal {

inline constexpr const char* kJoiningCall = "ProcessGroup::from_environment()";

struct Roll {
  // For this attempt's keys. It is the same on all ranks, and no earlier attempt had it.
  std::string prefix;
  // Every rank's note.
  std::vector<std::string> notes;
};

// `note` is one line. Logs whom it is waiting for, and throws a std::runtime_error that names them
// if the deadline passes or the store fails.
Roll call_roll(c10d::Store& store, int rank, int size, const std::string& note,
               std::chrono::steady_clock::time_point deadline);

}  // namespace tutti::dp::internal
