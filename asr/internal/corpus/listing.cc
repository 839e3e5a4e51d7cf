#include "tutti/asr/internal/corpus/listing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstddef>
#include <stdexcept>
#include <system_error>

#include "tutti/asr/internal/text/unicode.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/text.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 1 << 30;
constexpr size_t kMaxTextBytes = 1 << 16;
constexpr size_t kMaxPathBytes = 4096;

}  // namespace

Listing::Listing(const fs::path& path)
    : path_(path),
      name_(std::make_shared<const std::string>(path)),
      text_(io::plain_text(io::read_file(path, kMaxFileBytes))) {}

void Listing::for_each_line(
    BadLines& bad, const std::function<void(std::string_view, const Origin&)>& parse) const {
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text_, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    try {
      if (!line.empty()) parse(line, origin(number));
    } catch (const std::runtime_error& error) {
      bad.add(origin(number), error.what());
    }
  }
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::string locate(std::string_view written, const std::vector<fs::path>& folders) {
  if (written.empty()) throw std::runtime_error("the audio file's path is empty");
  if (written.size() > kMaxPathBytes || absl::StrContains(written, '\0')) {
    throw std::runtime_error(quote(written) + " is no path");
  }
  const std::string slashed = absl::StrReplaceAll(written, {{"\\", "/"}});
  for (const fs::path& folder : folders) {
    if (slashed != written && is_present(folder / written)) return folder / written;
    if (folders.size() == 1 || is_present(folder / slashed)) return folder / slashed;
  }
  return folders[0] / slashed;
}

std::string transcript(std::string_view text) {
  if (text.size() > kMaxTextBytes) throw std::runtime_error("the text is over the limit of 64 KiB");
  if (repair_utf8(text) != text)
    throw std::runtime_error("the text is not UTF-8: save the file as that");
  return normalize_nfc(text);
}

double parse_seconds(std::string_view text, std::string_view name) {
  double seconds = 0;
  if (absl::SimpleAtod(absl::StrReplaceAll(text, {{",", "."}}), &seconds) &&
      std::isfinite(seconds) && seconds >= 0) {
    return seconds;
  }
  throw std::runtime_error(absl::StrCat(name, " is ", quote(text), ", not a number of seconds"));
}

void end_at(double seconds, Utterance& utterance) {
  if (seconds <= utterance.offset_seconds) {
    throw std::runtime_error(absl::StrCat("the clip ends at ", seconds, " s but starts at ",
                                          utterance.offset_seconds, " s"));
  }
  utterance.duration_seconds = seconds - utterance.offset_seconds;
  utterance.has_end = true;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string shown = repair_utf8(text.substr(0, kLongest));
  std::erase_if(shown, absl::ascii_iscntrl);
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

}  // namespace tutti::asr::internal
