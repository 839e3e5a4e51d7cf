#include "tutti/asr/internal/corpus/fields.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/listing.h"
#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

using Names = std::initializer_list<std::string_view>;

// A name without its case, spaces and punctuation. That of a time is also without its unit:
// "start_time_sec" is "start", and "start_ms" is "start?".
std::string key_of(std::string_view written) {
  std::string key = fold_nfkc(written.substr(0, 100));
  std::erase(key, ' ');
  for (const std::string_view time : {"offset", "start", "begin", "end", "stop", "duration"}) {
    std::string_view unit = key;
    if (!absl::ConsumePrefix(&unit, time)) continue;
    absl::ConsumePrefix(&unit, "time");
    const auto among = [&](Names units) { return std::ranges::count(units, unit) > 0; };
    if (among({"", "s", "sec", "secs", "seconds"})) return std::string(time);
    if (among({"ms", "msec", "millis", "milliseconds", "sample", "samples", "frame", "frames"})) {
      return std::string(time) + "?";
    }
  }
  return key;
}

}  // namespace

Fields::Fields(std::vector<std::string> written, std::vector<bool> blank)
    : names(std::move(written)), blanks(std::move(blank)) {
  std::vector<std::string> keys;
  for (const std::string& name : names) keys.push_back(key_of(name));
  // The first that is there counts, and an exact spelling comes before another.
  const auto find = [&](Names wanted) -> std::optional<size_t> {
    for (const std::string_view name : wanted) {
      const auto key = std::ranges::find(keys, absl::StrReplaceAll(name, {{"_", ""}}));
      if (key == keys.end()) continue;
      const size_t exact = std::ranges::find(names, name) - names.begin();
      return exact < keys.size() && keys[exact] == *key ? exact : key - keys.begin();
    }
    return std::nullopt;
  };
  audio = find({"audio_filepath", "audio_path", "audio_file", "wav_filename", "wav_path",
                "file_path", "path", "file_name", "wav", "audio", "file"});
  text =
      find({"text", "sentence", "transcript", "transcription", "wrd", "words", "normalized_text"});
  names_start = find({"offset", "start", "begin"}).has_value();
  const bool names_two_pairs = find({"duration"}) && find({"start", "begin"});
  for (size_t i = 0; i < blanks.size(); ++i) {
    if (blanks[i]) keys[i].clear();
  }
  has_offset = find({"offset"}).has_value();
  channel = find({"channel_selector", "channel"});
  start = find({"offset", "start", "begin"});
  duration = find({"duration"});
  // Beside an offset and a duration, a start and an end tell where the file was cut from.
  if (!has_offset || !names_two_pairs) end = find({"end", "stop"});
  if (!end && !(start && duration)) foreign_time = find({"end?", "stop?"});
  if (!foreign_time && !start) foreign_time = find({"offset?", "start?", "begin?"});
  if (!foreign_time && start && !end && !duration) foreign_time = find({"duration?"});
}

void Fields::check_times() const {
  if (foreign_time)
    throw std::runtime_error(quote(names[*foreign_time]) + ": give times in seconds");
  if (end && !names_start) {
    throw std::runtime_error("there is a time named " + quote(names[*end]) +
                             ", but none named 'start'");
  }
}

bool is_blank(std::string_view cell) { return cell.empty() || absl::EqualsIgnoreCase(cell, "nan"); }

Utterance parse_clip(const Fields& fields, const std::function<Cell(size_t)>& cell,
                     const std::vector<std::filesystem::path>& folders, const Origin& origin) {
  const auto seconds = [&](std::optional<size_t> field) -> std::optional<double> {
    if (!field) return std::nullopt;
    const auto [value, name] = cell(*field);
    return parse_seconds(value, name);
  };
  Utterance clip{.audio = locate(cell(*fields.audio).value, folders),
                 .text = transcript(cell(*fields.text).value),
                 .origin = origin};
  if (fields.channel) {
    const auto [value, name] = cell(*fields.channel);
    clip.channel = parse_channel(value, name);
  }
  const std::optional<double> start = seconds(fields.start);
  clip.offset_seconds = start.value_or(0);
  clip.may_be_cut_already = start > 0.0 && !fields.has_offset;
  if (const std::optional<double> end = seconds(fields.end)) {
    end_at(*end, clip);
  } else if (start) {
    // Stated durations are often wrong, so one counts only where it ends a segment. NeMo writes 0
    // for the rest of the file.
    if (const auto length = seconds(fields.duration); length > 0.0) clip.duration_seconds = length;
  }
  return clip;
}

}  // namespace tutti::asr::internal
