#pragma once

#include "tutti/nas/architecture.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/search/cost_meter.h"

namespace tutti::nas::internal {

// Derives cells that fit the meter's budget, and gives up as little of the architecture's weight as
// it can. Under a cap on latency, every rank must call it.
Choices derive_fitting(const CellSpace& space, const Architecture& architecture, CostMeter& meter);

}  // namespace tutti::nas::internal
