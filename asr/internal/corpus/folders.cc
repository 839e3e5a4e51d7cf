// Kaldi's and LibriSpeech's folders, whose lines are a name and then a value.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/asr/internal/corpus/pipes.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

using Clips = std::map<std::string, Utterance>;

std::pair<std::string, std::string_view> name_and_value(std::string_view line) {
  const size_t end = std::min(line.find_first_of(" \t"), line.size());
  return {std::string(line.substr(0, end)), absl::StripAsciiWhitespace(line.substr(end))};
}

// Fills one item for each line of a Kaldi file.
Clips read_items(const fs::path& path,
                 const std::function<Utterance(const std::string&, std::string_view)>& parse) {
  Clips items;
  BadLines bad;
  Listing(path).for_each_line(bad, [&](std::string_view line, const Origin& origin) {
    const auto [name, value] = name_and_value(line);
    if (const auto first = items.find(name); first != items.end()) {
      throw std::runtime_error(
          absl::StrCat(quote(name), " is already on line ", first->second.origin.line));
    }
    Utterance item = parse(name, value);
    if (!item.origin.file) item.origin = origin;
    items.emplace(name, std::move(item));
  });
  bad.refuse();
  return items;
}

Clips read_recordings(const fs::path& folder) {
  const std::vector<fs::path> folders = search_folders(folder);
  return read_items(folder / "wav.scp", [&](const std::string& name, std::string_view value) {
    if (const std::optional<PipeSource> source = source_of_pipe(value)) {
      return Utterance{.audio = locate(source->path, folders), .channel = source->channel};
    }
    if (value.ends_with('|') || value.starts_with('|')) {
      throw std::runtime_error(absl::StrCat(
          quote(name), " is the piped command ", quote(value),
          ", which may do more than decode one file. Commands are never run: give a file's path"));
    }
    if (value.find(".ark:") != std::string_view::npos) {
      throw std::runtime_error(quote(name) + " lies in a Kaldi archive: give a file's path");
    }
    return Utterance{.audio = locate(value, folders)};
  });
}

const Utterance& find(const Clips& clips, const std::string& name, const char* file) {
  const auto found = clips.find(name);
  if (found == clips.end()) throw std::runtime_error(quote(name) + " is not in " + file);
  return found->second;
}

Clips read_segments(const fs::path& path, const Clips& recordings) {
  return read_items(path, [&](const std::string&, std::string_view value) {
    const std::vector<std::string> fields =
        absl::StrSplit(value, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (fields.size() != 3 && fields.size() != 4) {
      throw std::runtime_error("expected a name, a recording, a start, an end and maybe a channel");
    }
    const Utterance& recording = find(recordings, fields[0], "wav.scp");
    Utterance clip{.audio = recording.audio,
                   .offset_seconds = parse_seconds(fields[1], "the start"),
                   .channel = parse_channel(fields.size() == 4 ? fields[3] : "", "the channel")};
    if (recording.channel) {
      if (clip.channel > 0) throw std::runtime_error("its command in wav.scp gives only channel 0");
      clip.channel = recording.channel;
    }
    double end = 0;
    const bool open_ended = absl::SimpleAtod(fields[2], &end) && end == -1;
    if (!open_ended) end_at(parse_seconds(fields[2], "the end"), clip);
    return clip;
  });
}

}  // namespace

std::vector<Utterance> read_kaldi(const fs::path& folder) {
  Clips clips = read_recordings(folder);
  const bool segmented = is_present(folder / "segments");
  if (segmented) clips = read_segments(folder / "segments", clips);
  // Each keeps the origin of its audio, which is what can still turn out to be bad.
  Clips spoken = read_items(folder / "text", [&](const std::string& name, std::string_view text) {
    Utterance clip = find(clips, name, segmented ? "segments" : "wav.scp");
    clip.text = transcript(text);
    return clip;
  });
  std::vector<Utterance> utterances;
  for (auto& [name, clip] : spoken) utterances.push_back(std::move(clip));
  return utterances;
}

std::vector<Utterance> read_librispeech(const std::vector<fs::path>& transcripts) {
  std::vector<Utterance> utterances;
  BadLines bad;
  for (const fs::path& path : transcripts) {
    Listing(path).for_each_line(bad, [&](std::string_view line, const Origin& origin) {
      const auto [name, text] = name_and_value(line);
      const std::string stem = locate(name, {path.parent_path()});
      // Many convert the corpus in place.
      const bool converted = !is_present(stem + ".flac") && is_present(stem + ".wav");
      utterances.push_back({.audio = stem + (converted ? ".wav" : ".flac"),
                            .text = transcript(text),
                            .origin = origin});
    });
  }
  bad.refuse();
  return utterances;
}

}  // namespace tutti::asr::internal
