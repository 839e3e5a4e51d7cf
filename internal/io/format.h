#pragma once

#include <string_view>

#include "tutti/internal/io/json.h"

namespace tutti::io {

// What stored JSON records as "model_type" and "format_version".
struct Format {
  std::string_view type;
  int version = 1;

  // `object` with those two fields.
  Json stamp(Json object) const;
  // Throws std::runtime_error for another type, or a newer version. The message has no path.
  void check(const Json& object) const;
};

}  // namespace tutti::io
