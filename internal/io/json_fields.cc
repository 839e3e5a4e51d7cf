#include "tutti/internal/io/json_fields.h"

#include <algorithm>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace tutti::io {
namespace {

// Abseil has this, but //train must not clash with a consumer's copy.
template <class... Parts>
std::string joined(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

}  // namespace

JsonFields::JsonFields(const Json& object, Json defaults) : fields_(std::move(defaults)) {
  if (object.is_object()) fields_.update(object);
}

JsonFields JsonFields::section(const std::string& key, Json defaults) const {
  require((*this)[key].is_object(), key, "an object");
  JsonFields inner((*this)[key], std::move(defaults));
  inner.prefix_ = prefix_ + key + ".";
  return inner;
}

int64_t JsonFields::integer(const std::string& key, int64_t least, int64_t most) const {
  const Json& value = (*this)[key];
  require(value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
              value.get<double>() <= static_cast<double>(most),
          key, least == most ? joined(least) : joined("an integer from ", least, " to ", most));
  return value.get<int64_t>();
}

double JsonFields::number(const std::string& key, double least, double most) const {
  const Json& value = (*this)[key];
  require(value.is_number() && value.get<double>() >= least && value.get<double>() <= most, key,
          joined("a number from ", least, " to ", most));
  return value.get<double>();
}

bool JsonFields::boolean(const std::string& key) const {
  require((*this)[key].is_boolean(), key, "true or false");
  return (*this)[key].get<bool>();
}

std::string JsonFields::choice(const std::string& key,
                               const std::vector<std::string>& allowed) const {
  const Json& value = (*this)[key];
  std::string choices;
  for (const std::string& each : allowed) choices += (choices.empty() ? "" : " or ") + each;
  require(value.is_string() && std::ranges::count(allowed, value.get<std::string>()) > 0, key,
          choices);
  return value.get<std::string>();
}

std::vector<std::string> JsonFields::strings(const std::string& key, size_t most) const {
  const Json& value = (*this)[key];
  require(value.is_array() && value.size() <= most &&
              std::all_of(value.begin(), value.end(), [](const Json& v) { return v.is_string(); }),
          key, joined("a list of at most ", most, " strings"));
  return value.get<std::vector<std::string>>();
}

const Json& JsonFields::operator[](const std::string& key) const {
  static const Json kAbsent;
  const auto found = fields_.find(key);
  return found == fields_.end() ? kAbsent : *found;
}

void JsonFields::require(bool holds, const std::string& key, const std::string& what) const {
  if (!holds) throw std::runtime_error(joined(prefix_, key, " must be ", what));
}

}  // namespace tutti::io
