#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/internal/io/json.h"

namespace tutti::asr::internal {
namespace {

using io::Json;

Json parse_object(std::string_view line) {
  Json fields;
  try {
    fields = io::parse_json(line);
  } catch (const std::runtime_error& error) {
    // The parser saw this line alone.
    throw std::runtime_error(absl::StrReplaceAll(error.what(), {{"line 1, column", "column"}}));
  }
  if (!fields.is_object()) throw std::runtime_error("not a JSON object");
  return fields;
}

std::string string_field(const Json& fields, const std::string& name) {
  if (!fields.contains(name)) throw std::runtime_error("\"" + name + "\" is missing");
  if (!fields[name].is_string()) throw std::runtime_error("\"" + name + "\" is not a string");
  return fields[name].get<std::string>();
}

std::optional<double> seconds_field(const Json& fields, const std::string& name) {
  const Json value = fields.value(name, Json());
  if (value.is_null()) return std::nullopt;
  return parse_seconds(value.is_string() ? value.get<std::string>() : value.dump(),
                       "\"" + name + "\"");
}

}  // namespace

std::vector<Utterance> read_json_lines(const Listing& listing) {
  if (absl::StripLeadingAsciiWhitespace(listing.text()).starts_with('[')) {
    throw std::runtime_error(listing.path().string() +
                             " holds a JSON array: put one object on each line");
  }
  const std::vector<std::filesystem::path> folders = {listing.path().parent_path()};
  std::vector<Utterance> utterances;
  BadLines bad;
  listing.for_each_line(bad, [&](std::string_view line, const Origin& origin) {
    const Json fields = parse_object(line);
    const std::optional<double> offset = seconds_field(fields, "offset");
    Utterance clip{.audio = locate(string_field(fields, "audio_filepath"), folders),
                   .text = transcript(string_field(fields, "text")),
                   .offset_seconds = offset.value_or(0),
                   .origin = origin};
    // Stated durations are often wrong, so one counts only where it ends a segment. NeMo writes 0
    // for the rest of the file.
    const std::optional<double> duration =
        offset ? seconds_field(fields, "duration") : std::nullopt;
    if (duration > 0.0) clip.duration_seconds = duration;
    utterances.push_back(std::move(clip));
  });
  bad.refuse();
  return utterances;
}

}  // namespace tutti::asr::internal
