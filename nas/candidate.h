#pragma once

#include <cstdint>
#include <string>

#include "tutti/nas/space.h"

namespace tutti::nas {

// An architecture that fits the budget, and what a search learnt of it.
struct Candidate {
  Choices choices;
  // As Space::genotype spells it.
  std::string genotype;
  int64_t multiply_adds = 0;
  // Zero without a cap on it. The first few were timed whole, and the others' comes from their
  // layers.
  double latency_ms = 0;
  // Its rank among the candidates, from 0 to 1: by screening, or by a single-path method's judging.
  double score = 0;
  // The epochs that it was trained in. Screening trains none, and halving only the finalists.
  int64_t epochs = 0;
  // On held-out images after the last of those, with shared weights. The accuracy is in percent.
  double loss = 0;
  double accuracy = 0;
};

}  // namespace tutti::nas
