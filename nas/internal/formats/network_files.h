#pragma once

#include "tutti/internal/io/json.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/network.h"

// The config.json of a trained network or a search. Its type and version tell later releases how to
// read the folder.
namespace tutti::nas::internal {

inline constexpr io::Format kNetworkFormat{"tutti_nas", 1};
inline constexpr io::Format kSearchFormat{"tutti_nas_search", 1};
// Of any SharedWeights, also after a single-path search.
inline constexpr io::Format kSharedWeightsFormat{"tutti_nas_halving", 1};

io::Json shape_to_json(const Shape& shape);

// The fields of config.json that load_network reads.
io::Json network_config(const NetworkImpl& network);

}  // namespace tutti::nas::internal
