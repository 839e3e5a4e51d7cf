#include "tutti/internal/io/json.h"

#include <cstddef>
#include <stdexcept>

#include "tutti/internal/io/files.h"

namespace tutti::io {
namespace {

constexpr int kMaxDepth = 64;

// Copying or printing a value recurses, so depth could overflow the stack.
void check_depth(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxDepth) {
      throw std::runtime_error("JSON nested deeper than " + std::to_string(kMaxDepth) + " levels");
    }
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  check_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw std::runtime_error("not JSON: " + json_reason(error));
  }
}

Json read_json(const std::filesystem::path& path) {
  const std::string text = read_file(path, 16 << 20);
  return about_file(path, [&] { return parse_json(text); });
}

std::string json_reason(const Json::exception& error) {
  std::string_view text = error.what();
  text.remove_prefix(text.find("] ") + 2);
  // What follows is raw input, of any length.
  return std::string(text.substr(0, text.find("; last read")).substr(0, 200));
}

}  // namespace tutti::io
