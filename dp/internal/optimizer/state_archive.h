#pragma once

#include "tutti/dp/internal/optimizer/saved_state.h"

// The archive that torch::save writes of a ShardedOptimizer. Beside "format" and "version" it has
// lists with one item for each parameter: "names", "shapes" and "groups".
//
// In version 2, the nested archives "options/I" and "state/I" are those of parameter I, or else
// "opaque/I" is. Version 1 has a list "states" instead, with the bytes of a whole archive for each.
namespace tutti::dp::internal {

Fields write_state(const SavedState& state);

// Throws std::invalid_argument for another format, a newer version or a damaged archive.
SavedState read_state(const Fields& archive);

}  // namespace tutti::dp::internal
