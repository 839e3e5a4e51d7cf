#pragma once

#include "tutti/nas/genotype.h"
#include "tutti/train/json.h"

namespace tutti::nas::internal {

train::Json genotype_to_json(const Genotype& genotype);

// Does not check it. Throws std::runtime_error or std::invalid_argument with the field at fault.
Genotype genotype_from_json(const train::Json& json);

}  // namespace tutti::nas::internal
