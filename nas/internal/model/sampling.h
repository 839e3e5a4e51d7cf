#pragma once

#include <cstdint>
#include <vector>

#include "tutti/nas/genotype.h"

namespace tutti::nas::internal {

std::vector<int64_t> all_nodes(int64_t nodes);

}  // namespace tutti::nas::internal
