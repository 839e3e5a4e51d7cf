#pragma once

#include <string_view>

#include "tutti/nas/genotype.h"

namespace tutti::nas::internal {

// Reads the last `Genotype(normal=[...], ...)` in the text, and does not check it. Throws
// std::invalid_argument with the line and what was expected there.
Genotype parse_darts_text(std::string_view text);

}  // namespace tutti::nas::internal
