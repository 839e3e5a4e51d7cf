#pragma once

#include "tutti/nas/architecture.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/search/cost_meter.h"

namespace tutti::nas::internal {

// Brings the genotypes of the methods that know only DARTS's space under a budget. Every rank must
// make the same calls.
class CellBudget {
 public:
  // Throws as CostMeter does.
  CellBudget(const CellSpaceOptions& options, const Budget& budget, Stopwatch stopwatch);
  CellBudget(const CellBudget&) = delete;
  CellBudget& operator=(const CellBudget&) = delete;

  // Derives a genotype that fits, and gives up as little of the architecture's weight as it can.
  Genotype fit(const Architecture& architecture);

  const CellSpace& space() const { return space_; }
  CostMeter& meter() { return meter_; }

 private:
  SearchSpace edges_;
  CellSpace space_;
  CostMeter meter_;
};

}  // namespace tutti::nas::internal
