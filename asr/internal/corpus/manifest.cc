#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/fields.h"
#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/internal/decoding/decoder.h"
#include "tutti/internal/io/files.h"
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
  if (value.is_null()) return "";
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

std::vector<std::string> names_of(const Json& object) {
  std::vector<std::string> names;
  for (const auto& field : object.items()) names.push_back(field.key());
  return names;
}

std::vector<bool> blanks_of(const Json& object) {
  std::vector<bool> blanks;
  for (const Json& value : object) {
    const bool is_word = value.is_null() || value.is_string() || value.contains(kNotFinite);
    blanks.push_back(is_word && is_blank(as_cell(value)));
  }
  return blanks;
}

// Whether it is SpeechBrain's {"id": {clip}, ...}, and not itself a clip.
bool names_clips(const Json& object) {
  const auto is_clip = [](const Json& value) {
    return value.is_object() && !value.contains(kNotFinite);
  };
  return !object.empty() && std::all_of(object.begin(), object.end(), is_clip) &&
         !Fields(names_of(object)).audio;
}

// Calls `visit` with the text of each value in such an object, and the line ends before it. The
// parser would tell no lines, and keep only one of two clips with the same name.
template <class Visit>
void for_each_named_clip(std::string_view text, const Visit& visit) {
  int64_t depth = 0, lines = 0, lines_before = 0;
  size_t start = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '\n') {
      ++lines;
    } else if (text[i] == '{' && ++depth == 2) {
      start = i;
      lines_before = lines;
    } else if (text[i] == '}' && depth-- == 2) {
      visit(text.substr(start, i + 1 - start), lines_before);
    }
  }
}

// SpeechBrain's recipes write "{data_root}/a.wav". The root is looked for as for any relative path.
std::string without_root_variable(const std::string& path) {
  const size_t end = path.find("}/");
  return path.starts_with('{') && end != std::string::npos ? path.substr(end + 2) : path;
}

class Manifest {
 public:
  explicit Manifest(const Listing& listing)
      : listing_(listing), folders_(search_folders(listing.path().parent_path())) {}

  std::vector<Utterance> read_lines() && {
    listing_.for_each_line(bad_, [&](std::string_view line, const Origin& origin) {
      const Json object = parse_object(line);
      names_clips(object) ? add_named_clips(line, origin.line) : add_clip(object, origin, false);
    });
    bad_.refuse();
    return std::move(clips_);
  }

  std::vector<Utterance> read_whole() && {
    io::about_file(listing_.path(), [&] {
      if (names_clips(io::parse_json(wrap_non_finite(listing_.text())))) return;
      throw std::runtime_error(
          "it is one JSON object, but not of named clips: put one clip on each line");
    });
    add_named_clips(listing_.text(), 1);
    bad_.refuse();
    return std::move(clips_);
  }

 private:
  void add_named_clips(std::string_view text, int64_t first_line) {
    for_each_named_clip(text, [&](std::string_view clip, int64_t lines_before) {
      const Origin origin = listing_.origin(first_line + lines_before);
      try {
        add_clip(parse_object(clip), origin, true);
      } catch (const std::runtime_error& error) {
        bad_.add(origin, error.what());
      }
    });
  }

  void add_clip(const Json& object, const Origin& origin, bool named) {
    // Nearly every clip has the fields of the one before.
    std::vector<std::string> names = names_of(object);
    std::vector<bool> blanks = blanks_of(object);
    if (names != fields_.names || blanks != fields_.blanks) {
      fields_ = Fields(std::move(names), std::move(blanks));
    }
    if (!fields_.audio) throw std::runtime_error("\"audio_filepath\" is missing");
    if (!fields_.text) throw std::runtime_error("\"text\" is missing");
    fields_.check_times();
    const Json& audio = object[fields_.names[*fields_.audio]];
    const auto cell = [&](size_t field) -> Cell {
      const std::string name = "\"" + fields_.names[field] + "\"";
      const Json* value = &object[fields_.names[field]];
      if (field == fields_.channel && value->is_array() && value->size() == 1)
        value = &value->front();
      // Hugging Face writes {"path": ...}, and SpeechBrain {"file": ...}.
      for (const char* key : {"path", "file"}) {
        if (value == &audio && audio.contains(key)) value = &audio[key];
      }
      if ((field == fields_.audio || field == fields_.text) && !value->is_string()) {
        throw std::runtime_error(name + " is not a string");
      }
      const std::string text = as_cell(*value);
      return {named && field == fields_.audio ? without_root_variable(text) : text, name};
    };
    Utterance clip = parse_clip(fields_, cell, folders_, origin);
    if (audio.is_object()) cut_by_samples(audio, clip);
    clips_.push_back(std::move(clip));
  }

  // SpeechBrain's {"file": ..., "start": ..., "stop": ...} counts samples. A stop that equals the
  // start means the end of the file.
  void cut_by_samples(const Json& audio, Utterance& clip) {
    const Fields inner(names_of(audio), blanks_of(audio));
    if (!inner.start && !inner.end && !inner.foreign_time) return;
    const auto is_named = [&](std::optional<size_t> field, std::string_view name) {
      return !field || inner.names[*field] == name;
    };
    const auto samples = [&](const char* name, double absent) {
      const std::string text = as_cell(audio.value(name, Json()));
      double count = absent;
      const bool sound = is_blank(text) || absl::SimpleAtod(text, &count);
      return sound && std::isfinite(count) && count == std::floor(count) ? count : -1;
    };
    const double start = samples("start", 0), stop = samples("stop", start);
    if (!audio.contains("file") || !is_named(inner.start, "start") ||
        !is_named(inner.end, "stop") || inner.foreign_time || start < 0 || stop < 0) {
      throw std::runtime_error(
          "times inside the audio's field must be a \"start\" and a \"stop\" in whole samples, "
          "beside a \"file\": move times in seconds out of it");
    }
    if (clip.offset_seconds > 0 || clip.has_end) {
      throw std::runtime_error(
          "there are times inside the audio's field and beside it: keep one pair");
    }
    const double rate = sample_rate(clip.audio);
    clip.offset_seconds = start / rate;
    clip.duration_seconds.reset();
    if (stop != start) end_at(stop / rate, clip);
  }

  double sample_rate(const std::string& path) {
    int64_t& rate = rates_[path];
    if (rate > 0) return rate;
    return rate = io::about_file(path, [&] {
             const auto file = decoding::File::open(path);
             return decoding::Decoder(file, {}).sample_rate();
           });
  }

  const Listing& listing_;
  std::vector<std::filesystem::path> folders_;
  Fields fields_;
  std::map<std::string, int64_t> rates_;
  std::vector<Utterance> clips_;
  BadLines bad_;
};

bool is_json(std::string_view text) {
  try {
    io::parse_json(wrap_non_finite(text));
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// A line of JSON Lines never ends where one of an indented object does. Any other line that is no
// JSON is a bad line, unless the rest completes it.
bool spans_lines(std::string_view text) {
  const std::string_view line = absl::StripTrailingAsciiWhitespace(text.substr(0, text.find('\n')));
  return line.ends_with('{') || line.ends_with("},") || (!is_json(line) && is_json(text));
}

}  // namespace

std::vector<Utterance> read_manifest(const Listing& listing) {
  const std::string_view text = absl::StripLeadingAsciiWhitespace(listing.text());
  if (text.starts_with('[')) {
    throw std::runtime_error(listing.path().string() +
                             " holds a JSON array: put one object on each line");
  }
  return spans_lines(text) ? Manifest(listing).read_whole() : Manifest(listing).read_lines();
}

}  // namespace tutti::asr::internal
