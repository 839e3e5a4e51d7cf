#include "tutti/asr/internal/manifest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <iconv.h>

#include <cmath>
#include <cstddef>
#include <stdexcept>
#include <string_view>

#include "tutti/train/files.h"
#include "tutti/train/json.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;
using train::Json;

constexpr int64_t kMaxManifestBytes = 256 << 20;
constexpr size_t kMaxBadLines = 1000;
constexpr int kExplainedLines = 10;

// Windows PowerShell and Notepad's "Unicode" write UTF-16, with a byte order mark.
std::string to_utf8(std::string bytes, const fs::path& manifest) {
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  if (unread > 0) {
    throw std::runtime_error("cannot decode " + manifest.string() + " as UTF-16: save it as UTF-8");
  }
  text.resize(text.size() - room);
  return text;
}

std::string string_field(const Json& fields, const std::string& name) {
  if (!fields.contains(name)) throw std::runtime_error("\"" + name + "\" is missing");
  if (!fields[name].is_string()) throw std::runtime_error("\"" + name + "\" is not a string");
  return fields[name].get<std::string>();
}

std::optional<double> seconds_field(const Json& fields, const std::string& name) {
  const Json value = fields.value(name, Json());
  if (value.is_null()) return std::nullopt;
  double seconds = value.is_number() ? value.get<double>() : -1;
  if (value.is_string() && !absl::SimpleAtod(value.get<std::string>(), &seconds)) seconds = -1;
  if (!std::isfinite(seconds) || seconds < 0) {
    throw std::runtime_error("\"" + name + "\" is not a number of seconds");
  }
  return seconds;
}

Utterance parse_line(std::string_view line, int64_t number, const fs::path& folder) {
  const Json fields = train::parse_json(line);
  if (!fields.is_object()) throw std::runtime_error("not a JSON object");
  const std::string audio = string_field(fields, "audio_filepath");
  if (audio.empty()) throw std::runtime_error("\"audio_filepath\" is empty");
  const std::optional<double> offset = seconds_field(fields, "offset");
  return {.audio = folder / audio,
          .text = string_field(fields, "text"),
          .offset_seconds = offset.value_or(0),
          // Stated durations are often wrong, so one counts only where it ends a segment.
          .duration_seconds = offset ? seconds_field(fields, "duration") : std::nullopt,
          .line = number};
}

}  // namespace

std::vector<Utterance> read_manifest(const fs::path& manifest) {
  const std::string text =
      absl::StrReplaceAll(to_utf8(train::read_file(manifest, kMaxManifestBytes), manifest),
                          {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}});
  const fs::path folder = manifest.parent_path();
  std::vector<Utterance> utterances;
  std::map<int64_t, std::string> faults;
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    // Files that were joined have a byte order mark in the middle.
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (line.empty()) continue;
    if (line.starts_with('[') && utterances.empty() && faults.empty()) {
      throw std::runtime_error(manifest.string() +
                               " holds a JSON array: put one object on each line");
    }
    try {
      utterances.push_back(parse_line(line, number, folder));
    } catch (const std::runtime_error& error) {
      // The parser saw this line alone.
      faults[number] = absl::StrReplaceAll(error.what(), {{"at line 1, column", "at column"}});
    }
    if (faults.size() > kMaxBadLines) {
      throw std::runtime_error(absl::StrCat(
          manifest.string(), " is not a JSON Lines manifest: it has over ", kMaxBadLines,
          " bad lines, starting with line ", faults.begin()->first, ": ", faults.begin()->second));
    }
  }
  refuse_bad_lines(manifest, faults);
  if (utterances.empty()) throw std::runtime_error(manifest.string() + " lists no clips");
  return utterances;
}

void refuse_bad_lines(const fs::path& manifest, const std::map<int64_t, std::string>& faults) {
  if (faults.empty()) return;
  if (faults.size() == 1) {
    throw std::runtime_error(absl::StrCat(manifest.string(), ", line ", faults.begin()->first, ": ",
                                          faults.begin()->second));
  }
  std::string message = absl::StrCat(manifest.string(), " has ", faults.size(), " bad lines:");
  auto fault = faults.begin();
  for (int i = 0; i < kExplainedLines && fault != faults.end(); ++i, ++fault) {
    absl::StrAppend(&message, "\n  line ", fault->first, ": ", fault->second);
  }
  std::vector<std::string> runs;
  while (fault != faults.end()) {
    const int64_t first = fault->first;
    int64_t last = first;
    for (++fault; fault != faults.end() && fault->first == last + 1; ++fault) ++last;
    runs.push_back(first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last));
  }
  if (!runs.empty()) absl::StrAppend(&message, "\n  and lines ", absl::StrJoin(runs, ", "));
  throw std::runtime_error(message);
}

}  // namespace tutti::asr::internal
