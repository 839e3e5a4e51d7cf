#include "tutti/asr/internal/text/unicode.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <cstdint>
#include <stdexcept>

namespace tutti::asr::internal {
namespace {

std::string to_bytes(const icu::UnicodeString& text) {
  std::string bytes;
  text.toUTF8String(bytes);
  return bytes;
}

std::string normalized(std::string_view bytes, bool fold) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* form = fold ? icu::Normalizer2::getNFKCCasefoldInstance(status)
                                      : icu::Normalizer2::getNFCInstance(status);
  if (form == nullptr) throw std::runtime_error(std::string("ICU failed: ") + u_errorName(status));
  const icu::UnicodeString text = form->normalize(icu::UnicodeString::fromUTF8(bytes), status);
  icu::UnicodeString kept;
  for (int32_t i = 0; i < text.length(); i = text.moveIndex32(i, 1)) {
    const UChar32 c = text.char32At(i);
    if (fold && (c == U'\'' || c == U'\u2019')) continue;
    const bool blank = u_isUWhiteSpace(c) || u_charType(c) == U_CONTROL_CHAR;
    kept.append(blank || (fold && u_ispunct(c)) ? UChar32{' '} : c);
  }
  return absl::StrJoin(split_words(to_bytes(kept)), " ");
}

}  // namespace

std::string repair_utf8(std::string_view bytes) {
  return to_bytes(icu::UnicodeString::fromUTF8(bytes));
}

std::string normalize_nfc(std::string_view text) { return normalized(text, /*fold=*/false); }

std::string fold_nfkc(std::string_view text) { return normalized(text, /*fold=*/true); }

std::string lower_case(std::string_view text) {
  std::string result;
  return icu::UnicodeString::fromUTF8(text).toLower(icu::Locale::getRoot()).toUTF8String(result);
}

std::string upper_case(std::string_view text) {
  std::string result;
  return icu::UnicodeString::fromUTF8(text).toUpper(icu::Locale::getRoot()).toUTF8String(result);
}

std::vector<std::string> split_words(std::string_view text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

std::vector<std::string> split_characters(std::string_view text) {
  std::vector<std::string> characters;
  for (const char byte : text) {
    if (!U8_IS_TRAIL(byte) || characters.empty()) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

}  // namespace tutti::asr::internal
