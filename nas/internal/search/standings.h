#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/search/cost_meter.h"
#include "tutti/nas/space.h"

namespace tutti::nas::internal {

// How many finalists an epoch trains, from 1: all, and then half as many as before, down to two.
int64_t entrants_in(int64_t epoch, int64_t finalists);

// The candidates of a search by successive halving, and how far each has come. It is all in one
// tensor of a fixed shape, so that a checkpoint can hold it.
class Standings {
 public:
  // Empty, with room for `most`. The first `finalists` will be trained.
  Standings(const Space& space, int64_t most, int64_t finalists);

  // Numbers the candidates by their scores, the best first, and adds their costs. The finalists are
  // timed whole, and those that do not fit after all are left out. Every rank must call it, once.
  void enter(std::vector<Candidate> candidates, CostMeter& meter);
  Candidate at(int64_t number) const;

  // The numbers of those that an epoch trains: the best of the epoch before. Recording this epoch's
  // results does not change them.
  std::vector<int64_t> entrants(int64_t epoch) const;
  void record(int64_t number, int64_t epoch, double loss, double accuracy);

  // The best first: by the epochs that they lasted, then by their loss, then by their number.
  std::vector<Candidate> ranked() const;

  // To save or to overwrite.
  const at::Tensor& state() const { return table_; }

 private:
  std::vector<int64_t> order() const;
  double* row(int64_t number) const;

  const Space& space_;
  int64_t finalists_;
  at::Tensor table_;
};

}  // namespace tutti::nas::internal
