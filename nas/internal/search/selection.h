#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/nas/internal/search/cost_meter.h"
#include "tutti/nas/internal/search/recipes.h"

namespace tutti::nas::internal {

// Random or evolutionary search. It shows `fitness` a generation of architectures at a time, which
// fit when timed whole and of which none comes twice. Every rank must call it.
void select_architectures(
    CostMeter& meter, const SearchRecipe& recipe, uint64_t seed,
    const std::function<std::vector<double>(const std::vector<Choices>&)>& fitness);

}  // namespace tutti::nas::internal
