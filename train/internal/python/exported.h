#pragma once

#include <memory>
#include <vector>

#include "tutti/train/internal/python/archive.h"
#include "tutti/train/internal/python/graph.h"
#include "tutti/train/internal/python/stored_tensors.h"

namespace tutti::train::internal {

// Reads what torch.export.save wrote. It lists the weights, and leaves them to be read.
std::unique_ptr<Graph> read_exported(Archive& archive, std::vector<StoredTensor>& weights);

}  // namespace tutti::train::internal
