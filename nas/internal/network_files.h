#pragma once

#include "tutti/nas/network.h"
#include "tutti/train/json.h"
#include "tutti/train/model_folder.h"

namespace tutti::nas::internal {

inline constexpr train::Format kNetworkFormat{"tutti_nas", 1};
inline constexpr train::Format kSearchFormat{"tutti_nas_search", 1};

train::Json shape_to_json(const Shape& shape);

// The fields of config.json that load_network reads.
train::Json network_config(const NetworkImpl& network);

}  // namespace tutti::nas::internal
