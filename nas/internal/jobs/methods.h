#pragma once

#include <vector>

#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/jobs/search_task.h"

// The methods of search. Every rank gets the same candidates, the pick first.
namespace tutti::nas::internal {

// Scores the architectures that fit, without training.
std::vector<Candidate> search_by_screening(Search& search);

// Screens, trains the best in turn with shared weights, and drops the worse half after each epoch.
std::vector<Candidate> search_by_halving(Search& search);

// Trains a random architecture in each step, and then draws or breeds candidates and judges them.
std::vector<Candidate> search_by_single_paths(Search& search);

// Learns logits beside the weights. The space must be a CellSpace, of the recipe's cells.
std::vector<Candidate> search_by_gradients(Search& search);

}  // namespace tutti::nas::internal
