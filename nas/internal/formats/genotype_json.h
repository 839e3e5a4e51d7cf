#pragma once

#include "tutti/internal/io/json.h"
#include "tutti/nas/genotype.h"

// A genotype as a JSON value. Both genotype.json and a network's config.json contain one.
namespace tutti::nas::internal {

io::Json genotype_to_json(const Genotype& genotype);

// Does not check it. Throws std::runtime_error or std::invalid_argument with the field at fault.
Genotype genotype_from_json(const io::Json& json);

}  // namespace tutti::nas::internal
