#include "tutti/internal/io/escape.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <cstddef>
#include <cstdint>

namespace tutti::io {
namespace {

// Moves `at` past one character, and returns it. Negative for bytes that are not UTF-8.
UChar32 next_character(std::string_view text, size_t& at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  UChar32 character = 0;
  U8_NEXT(bytes, at, text.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
  return character;
}

bool is_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    if (next_character(text, at) < 0) return false;
  }
  return true;
}

}  // namespace

std::string escape_controls(std::string_view text) {
  constexpr uint32_t kControls = U_GC_CC_MASK | U_GC_ZL_MASK | U_GC_ZP_MASK;
  std::string escaped;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const UChar32 c = next_character(text, at);
    const std::string_view bytes = text.substr(start, at - start);
    if (c == '\t' || c == '\n' || c == '\r') {
      escaped += c == '\t' ? "\\t" : c == '\n' ? "\\n" : "\\r";
    } else if (c < 0 || (U_GET_GC_MASK(c) & kControls) != 0) {
      for (const uint8_t byte : bytes) absl::StrAppendFormat(&escaped, "\\x%02x", byte);
    } else {
      escaped += bytes;
    }
  }
  return escaped;
}

std::string escape(std::string_view text) {
  return escape_controls(absl::StrReplaceAll(text, {{"\\", "\\\\"}}));
}

std::string utf8_name(std::string_view name) {
  return is_utf8(name) && !absl::StrContains(name, "\\x") ? std::string(name) : escape(name);
}

}  // namespace tutti::io
