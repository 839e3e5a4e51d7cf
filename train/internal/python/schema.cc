#include "tutti/train/internal/python/schema.h"

#include <map>

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {

c10::ScalarType scalar_type_of(schema::ScalarType type) {
  using enum schema::ScalarType;
  static const std::map<schema::ScalarType, c10::ScalarType> types = {
      {BOOL, c10::kBool},
      {BYTE, c10::kByte},
      {CHAR, c10::kChar},
      {SHORT, c10::kShort},
      {INT, c10::kInt},
      {LONG, c10::kLong},
      {HALF, c10::kHalf},
      {BFLOAT16, c10::kBFloat16},
      {FLOAT, c10::kFloat},
      {DOUBLE, c10::kDouble},
      {COMPLEXFLOAT, c10::kComplexFloat},
      {COMPLEXDOUBLE, c10::kComplexDouble}};
  base_internal::require(types.contains(type), "it has tensors of PyTorch's type number ",
                         static_cast<int>(type), ", which cannot train. Export model.float()");
  return types.at(type);
}

c10::MemoryFormat memory_format_of(schema::MemoryFormat format) {
  static const std::map<schema::MemoryFormat, c10::MemoryFormat> formats = {
      {schema::MemoryFormat::ContiguousFormat, c10::MemoryFormat::Contiguous},
      {schema::MemoryFormat::ChannelsLast, c10::MemoryFormat::ChannelsLast},
      {schema::MemoryFormat::ChannelsLast3d, c10::MemoryFormat::ChannelsLast3d},
      {schema::MemoryFormat::PreserveFormat, c10::MemoryFormat::Preserve}};
  base_internal::require(formats.contains(format), "it has an unknown memory format");
  return formats.at(format);
}

void require_strided(schema::Layout layout) {
  base_internal::require(layout == schema::Layout::Strided,
                         "it has sparse tensors. Export a model with dense ones");
}

}  // namespace tutti::train::internal
