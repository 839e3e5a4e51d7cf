#pragma once

#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>
#include <torch/csrc/utils/generated_serialization_types.h>

// The classes that PyTorch generates from the schema of its files, and their enums as LibTorch's.
// The functions throw std::invalid_argument for what Tutti does not train with.
namespace tutti::train::internal {

namespace schema = torch::_export;

c10::ScalarType scalar_type_of(schema::ScalarType type);
c10::MemoryFormat memory_format_of(schema::MemoryFormat format);
void require_strided(schema::Layout layout);

}  // namespace tutti::train::internal
