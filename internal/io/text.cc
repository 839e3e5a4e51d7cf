#include "tutti/internal/io/text.h"

#include <absl/strings/str_replace.h>
#include <unicode/unistr.h>

#include <cstdint>

namespace tutti::io {

std::string plain_text(std::string bytes) {
  // Windows PowerShell and Excel's "Unicode text" write UTF-16.
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    const icu::UnicodeString wide(bytes.data(), static_cast<int32_t>(bytes.size()), "UTF-16");
    bytes.clear();
    wide.toUTF8String(bytes);
  }
  // Files that were joined have a byte order mark in the middle.
  return absl::StrReplaceAll(
      bytes, {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}, {"\xEF\xBB\xBF", ""}});
}

}  // namespace tutti::io
