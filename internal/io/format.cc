#include "tutti/internal/io/format.h"

#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace tutti::io {

Json Format::stamp(Json object) const {
  object["model_type"] = type;
  object["format_version"] = version;
  return object;
}

void Format::check(const Json& object) const {
  if (!object.contains("model_type") || object["model_type"] != Json(type)) {
    throw std::runtime_error(c10::str("model_type is not \"", type, "\""));
  }
  const Json stored = object.value("format_version", Json());
  if (!stored.is_number_integer() || stored < 1) {
    throw std::runtime_error("format_version is missing or malformed");
  }
  if (stored > version) {
    throw std::runtime_error(c10::str("format_version is ", stored.dump(),
                                      ", but this build reads up to ", version,
                                      ": use a newer Tutti"));
  }
}

}  // namespace tutti::io
