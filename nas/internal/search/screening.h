#pragma once

#include <cstdint>
#include <vector>

#include "tutti/nas/space.h"

// A score that needs no training, and no images.
namespace tutti::nas::internal {

// The sum, over the convolutions and linear layers in a layer, of the square root of how many
// values each reads for one image. It builds the layer and runs it once, on the CPU.
double breadth_of(const Layer& layer);

// For each candidate, the logarithm of its breadth times the geometric mean of its layers'
// multiply-adds. The first grows with depth and width. The second falls if any layer is starved.
std::vector<double> screen(const Space& space, const std::vector<Choices>& candidates);

// Each one's rank, from 0 for the worst to 1. Equal values share a rank.
std::vector<double> ranks_of(const std::vector<double>& scores);

}  // namespace tutti::nas::internal
