#include "tutti/asr/transcript.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tutti/asr/internal/text/unicode.h"
#include "tutti/internal/io/escape.h"
#include "tutti/internal/io/json.h"

namespace tutti::asr {
namespace {

// A subtitle ends at any of these.
constexpr size_t kLongestLine = 42;
constexpr double kLongestSeconds = 6;
constexpr double kPauseSeconds = 1;

// A word's last token comes before the word has ended.
constexpr double kLingerSeconds = 0.5;

double rounded(double seconds) { return std::round(seconds * 1000) / 1000; }

std::string clock_time(double seconds, char point) {
  const int64_t ms = std::llround(seconds * 1000);
  return absl::StrFormat("%02d:%02d:%02d%c%03d", ms / 3600000, ms / 60000 % 60, ms / 1000 % 60,
                         point, ms % 1000);
}

// SubRip has no escapes: some players decode "&lt;" and others show it. So an invisible word joiner
// breaks up whatever a player could take for a tag, an entity, an ASS code or a line of times.
std::string without_markup(std::string_view text) {
  return absl::StrReplaceAll(text, {{"<", "<\u2060"},
                                    {"&", absl::StrContains(text, ';') ? "&\u2060" : "&"},
                                    {"{", "{\u2060"},
                                    {"\\", "\\\u2060"},
                                    {"-->", "--\u2060>"}});
}

std::vector<Word> cues_of(const Transcript& transcript) {
  std::vector<Word> cues;
  for (const Word& word : transcript.words) {
    const auto fits = [&](const Word& cue) {
      // Words of one frame stay together, since a subtitle must last a while.
      return word.start == cue.start ||
             (internal::split_characters(cue.text + " " + word.text).size() <= kLongestLine &&
              word.end - cue.start <= kLongestSeconds && word.start - cue.end < kPauseSeconds);
    };
    if (cues.empty() || !fits(cues.back())) {
      cues.push_back(word);
    } else {
      cues.back() = {cues.back().text + " " + word.text, cues.back().start, word.end};
    }
  }
  for (size_t i = 0; i < cues.size(); ++i)
    cues[i].end = std::min(cues[i].end + kLingerSeconds,
                           i + 1 < cues.size() ? cues[i + 1].start : transcript.seconds);
  return cues;
}

}  // namespace

std::string Transcript::text() const {
  std::string joined;
  for (const Word& word : words) joined.append(joined.empty() ? "" : " ").append(word.text);
  return joined;
}

std::string Transcript::json(std::string_view path) const {
  nlohmann::ordered_json line = {{"path", io::utf8_name(path)},
                                 {"seconds", rounded(seconds)},
                                 {"text", text()},
                                 {"words", nlohmann::ordered_json::array()}};
  for (const Word& word : words) {
    line["words"].push_back({{"word", word.text},
                             {"start", rounded(word.start)},
                             {"end", rounded(word.end)},
                             {"confidence", rounded(word.confidence)}});
  }
  return line.dump();
}

std::string Transcript::srt(size_t first) const {
  std::string subtitles;
  for (const Word& cue : cues_of(*this)) {
    absl::StrAppendFormat(&subtitles, "%d\n%s --> %s\n%s\n\n", first++, clock_time(cue.start, ','),
                          clock_time(cue.end, ','), without_markup(cue.text));
  }
  return subtitles;
}

std::string Transcript::vtt(bool with_header) const {
  std::string subtitles = with_header ? "WEBVTT\n\n" : "";
  for (const Word& cue : cues_of(*this)) {
    // A line break could end the cue.
    const std::string text = absl::StrReplaceAll(
        cue.text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\n", " "}, {"\r", " "}});
    absl::StrAppendFormat(&subtitles, "%s --> %s\n%s\n\n", clock_time(cue.start, '.'),
                          clock_time(cue.end, '.'), text);
  }
  return subtitles;
}

}  // namespace tutti::asr
