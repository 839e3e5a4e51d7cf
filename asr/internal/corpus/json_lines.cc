#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/internal/io/json.h"

namespace tutti::asr::internal {
namespace {

using io::Json;

constexpr const char* kNotFinite = "not finite";

// Python writes NaN and Infinity, which are no JSON. Each becomes {"not finite": "NaN"}, so that
// only a field that is used can be at fault.
std::string wrap_non_finite(std::string_view line) {
  std::string wrapped;
  bool quoted = false;
  while (!line.empty()) {
    size_t size = quoted && line[0] == '\\' ? std::min<size_t>(2, line.size()) : 1;
    if (line[0] == '"') quoted = !quoted;
    std::string_view word;
    for (const std::string_view name : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && line.starts_with(name)) word = name;
    }
    if (word.empty()) {
      wrapped += line.substr(0, size);
    } else {
      wrapped += Json{{kNotFinite, word}}.dump();
      size = word.size();
    }
    line.remove_prefix(size);
  }
  return wrapped;
}

// A value as the manifest's author would have typed it in a table.
std::string as_cell(const Json& value) {
  if (value.contains(kNotFinite)) return as_cell(value[kNotFinite]);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Json parse_object(std::string_view line) {
  Json fields;
  try {
    fields = io::parse_json(wrap_non_finite(line));
  } catch (const std::runtime_error& error) {
    // The parser saw this line alone.
    throw std::runtime_error(absl::StrReplaceAll(error.what(), {{"line 1, column", "column"}}));
  }
  if (!fields.is_object()) throw std::runtime_error("not a JSON object");
  return fields;
}

// The first of the names that it has, or else the first of all.
std::string field_name(const Json& fields, std::span<const std::string_view> names) {
  const auto found = std::ranges::find_if(names, [&](auto name) { return fields.contains(name); });
  return std::string(found == names.end() ? names[0] : *found);
}

std::string string_field(const Json& fields, std::span<const std::string_view> names) {
  const std::string name = field_name(fields, names);
  if (!fields.contains(name)) throw std::runtime_error("\"" + name + "\" is missing");
  // Hugging Face exports its audio column as {"path": ...}.
  const Json& value = fields[name].contains("path") ? fields[name]["path"] : fields[name];
  if (!value.is_string()) throw std::runtime_error("\"" + name + "\" is not a string");
  return value.get<std::string>();
}

std::optional<int64_t> channel_field(const Json& fields) {
  for (const std::string_view name : kChannelNames) {
    if (!fields.contains(name) || fields[name].is_null()) continue;
    const Json& value = fields[name];
    return parse_channel(as_cell(value.is_array() && value.size() == 1 ? value[0] : value),
                         absl::StrCat("\"", name, "\""));
  }
  return std::nullopt;
}

std::optional<double> seconds_field(const Json& fields, const std::string& name) {
  const Json value = fields.value(name, Json());
  if (value.is_null()) return std::nullopt;
  return parse_seconds(as_cell(value), "\"" + name + "\"");
}

}  // namespace

std::vector<Utterance> read_json_lines(const Listing& listing) {
  if (absl::StripLeadingAsciiWhitespace(listing.text()).starts_with('[')) {
    throw std::runtime_error(listing.path().string() +
                             " holds a JSON array: put one object on each line");
  }
  const std::vector<std::filesystem::path> folders = search_folders(listing.path().parent_path());
  std::vector<Utterance> utterances;
  BadLines bad;
  listing.for_each_line(bad, [&](std::string_view line, const Origin& origin) {
    const Json fields = parse_object(line);
    const std::optional<double> offset = seconds_field(fields, "offset");
    Utterance clip{.audio = locate(string_field(fields, kAudioNames), folders),
                   .text = transcript(string_field(fields, kTextNames)),
                   .offset_seconds = offset.value_or(0),
                   .origin = origin,
                   .channel = channel_field(fields)};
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
