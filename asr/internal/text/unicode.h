#pragma once

#include <string>
#include <string_view>
#include <vector>

// All text is UTF-8.
namespace tutti::asr::internal {

// Replaces whatever is not UTF-8 with U+FFFD.
std::string repair_utf8(std::string_view bytes);

// The text in normal form C, with single spaces for all white space and control characters, and
// none at the ends.
std::string normalize_nfc(std::string_view text);

// normalize_nfc(), and also without case, width variants and punctuation. Apostrophes vanish, and
// other marks separate words.
std::string fold_nfkc(std::string_view text);

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Of text from normalize_nfc().
std::vector<std::string> split_words(std::string_view text);
std::vector<std::string> split_characters(std::string_view text);

}  // namespace tutti::asr::internal
