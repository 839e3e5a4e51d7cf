#include "tutti/asr/internal/corpus/listing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "tutti/asr/internal/corpus/gzip.h"
#include "tutti/asr/internal/text/unicode.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/text.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 1 << 30;
constexpr size_t kMaxTextBytes = 1 << 16;
constexpr size_t kMaxPathBytes = 4096;

std::string read_text(const fs::path& path) {
  std::string bytes = io::read_file(path, kMaxFileBytes);
  return io::plain_text(
      io::about_file(path, [&] { return gunzipped(std::move(bytes), kMaxFileBytes); }));
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace

Listing::Listing(const fs::path& path)
    : path_(path), name_(std::make_shared<const std::string>(path)), text_(read_text(path)) {}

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

std::vector<fs::path> search_folders(const fs::path& folder, std::string_view inner) {
  // `bazel run` starts a program elsewhere, and tells it where the user is.
  const char* typed_in = std::getenv("BUILD_WORKING_DIRECTORY");
  std::vector<fs::path> folders = {folder};
  for (const fs::path& other :
       {folder / inner, folder / "..", folder / "../..", folder / "../../..",
        fs::path(typed_in == nullptr ? "." : typed_in)}) {
    const auto same = [&](const fs::path& known) { return is_same_file(known / ".", other); };
    if (is_present(other) && std::ranges::none_of(folders, same)) folders.push_back(other);
  }
  return folders;
}

std::string locate(std::string_view written, const std::vector<fs::path>& folders) {
  if (written.empty()) throw std::runtime_error("the audio file's path is empty");
  if (written.size() > kMaxPathBytes || absl::StrContains(written, '\0')) {
    throw std::runtime_error(quote(written) + " is no path");
  }
  const std::string slashed = absl::StrReplaceAll(written, {{"\\", "/"}});
  std::optional<fs::path> found;
  for (const fs::path& folder : folders) {
    const bool literal = slashed != written && is_present(folder / written);
    const fs::path path = folder / (literal ? written : slashed);
    if (folders.size() == 1 || slashed.starts_with('/')) return path;
    if (!is_present(path)) continue;
    if (found && !is_same_file(*found, path)) {
      throw std::runtime_error(absl::StrCat(quote(written), " may be ", found->string(), " or ",
                                            path.string(), ": write a path that fits only one"));
    }
    if (!found) found = path;
  }
  return found.value_or(folders[0] / slashed);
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

std::optional<int64_t> parse_channel(std::string_view text, std::string_view name) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word.empty() || word == "average" || word == "nan") return std::nullopt;
  if (word == "a" || word == "l" || word == "left") return 0;
  if (word == "b" || word == "r" || word == "right") return 1;
  // pandas writes 1.0 in a column that has gaps.
  double number = 0;
  if (absl::SimpleAtod(absl::StrReplaceAll(word, {{",0", ".0"}}), &number) && number >= 0 &&
      number < 1 << 16 && number == std::floor(number)) {
    return static_cast<int64_t>(number);
  }
  throw std::runtime_error(absl::StrCat(name, " is ", quote(text),
                                        ", not one audio channel: give 0, 1, ... or average"));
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
