#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tutti/internal/io/json.h"

namespace tutti::io {

// Reads the fields of a JSON object that came from a file. Every accessor throws
// std::runtime_error, with the field's full name and what it must be.
class JsonFields {
 public:
  // Fields that `object` lacks are taken from `defaults`.
  explicit JsonFields(const Json& object, Json defaults = Json::object());

  JsonFields section(const std::string& key, Json defaults = Json::object()) const;

  int64_t integer(const std::string& key, int64_t least, int64_t most) const;
  double number(const std::string& key, double least, double most) const;
  bool boolean(const std::string& key) const;
  std::string choice(const std::string& key, const std::vector<std::string>& allowed) const;
  std::vector<std::string> strings(const std::string& key, size_t most) const;

  // Null if it is absent.
  const Json& operator[](const std::string& key) const;

  // Throws "<key> must be <what>" unless it holds.
  void require(bool holds, const std::string& key, const std::string& what) const;

 private:
  std::string prefix_;
  Json fields_;
};

}  // namespace tutti::io
