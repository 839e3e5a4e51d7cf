#pragma once

#include <functional>
#include <vector>

#include "tutti/dp/apply/workers.h"
#include "tutti/dp/collective/internal/rendezvous.h"

namespace tutti::dp {

// Workers::run with every choice open.
struct internal::Job {
  // The replicas that take part, in order. At least one.
  std::vector<size_t> replicas;
  std::function<void(size_t replica)> body;
  RendezvousOptions collectives{};
  // Ranks get different random streams too.
  int rank = 0;
  int ranks = 1;
};

void run_job(Workers& workers, const internal::Job& job);

}  // namespace tutti::dp
