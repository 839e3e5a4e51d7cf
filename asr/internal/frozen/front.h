#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/model/stored_weights.h"

namespace tutti::asr::internal {

// The encoder's subsampling for one clip: [T, bands] -> [T', width]. Thread-safe.
using FrozenFront = std::function<at::Tensor(const at::Tensor& features)>;

FrozenFront freeze_front(const ConformerOptions& options, StoredWeights& weights);

}  // namespace tutti::asr::internal
