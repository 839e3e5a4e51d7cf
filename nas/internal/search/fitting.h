#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/nas/internal/search/cost_meter.h"
#include "tutti/nas/space.h"

// Architectures that fit a budget. Every rank must make the same calls.
namespace tutti::nas::internal {

// Up to `most` distinct ones that fit by their estimates, in a random order, and at least one. All
// are equally likely; in a space that is too large to list, nearly so.
std::vector<Choices> draw_fitting(CostMeter& meter, int64_t most, uint64_t seed);

// Starts from `wanted`, and makes the changes that lose the least `merit` for what they save, until
// the network fits when it is timed whole. Without `merit`, every change loses the same.
Choices shrink_to_fit(CostMeter& meter, Choices wanted,
                      const std::function<double(const Choices&)>& merit = nullptr);

}  // namespace tutti::nas::internal
