#include "tutti/internal/decoding/ffmpeg_log.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iterator>
#include <vector>

namespace tutti::decoding {
namespace {

// Such as "[aac @ 0x55d0] [error] Invalid data".
struct LogLine {
  std::string_view level;
  std::string_view text;
};

std::vector<LogLine> log_lines(std::string_view log) {
  std::vector<LogLine> lines;
  while (!log.empty()) {
    LogLine line{.level = {}, .text = log.substr(0, log.find('\n'))};
    log.remove_prefix(std::min(line.text.size() + 1, log.size()));
    while (line.text.starts_with('[') && (line.level.empty() || line.level.find('@') != log.npos)) {
      const size_t end = line.text.find("] ");
      if (end == log.npos) break;
      line.level = line.text.substr(1, end - 1);
      line.text.remove_prefix(end + 2);
    }
    lines.push_back(line);
  }
  return lines;
}

std::optional<double> number_after(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at == text.npos) return std::nullopt;
  double value = 0;
  const auto read =
      std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), value);
  return read.ec == std::errc() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// From "Stream #0:2[0x3](deu): Audio: aac, 48000 Hz (default)".
std::string track_label(std::string_view line) {
  const std::string_view name = line.substr(0, line.find(": "));
  std::string label(name.substr(std::min(name.find('('), name.size())).substr(0, 20));
  std::erase_if(label, [](unsigned char c) { return std::isalpha(c) == 0 && c != '-'; });
  if (label == "und") label.clear();
  if (line.find("(default)") != line.npos) label += label.empty() ? "default" : ", default";
  return label;
}

}  // namespace

// The log describes the input, then maps a stream, and then has the numbers that our filter prints.
FfmpegLog parse_ffmpeg_log(std::string_view text) {
  FfmpegLog log;
  std::vector<std::optional<double>> streams;
  double clock_start = 0;
  bool mapped = false, wraps = false;
  std::optional<double> first_sample;
  for (const auto& [level, line] : log_lines(text)) {
    const std::optional<double> printed = mapped ? number_after(line, "") : std::nullopt;
    if (level == "error" && printed && line.find(' ') == line.npos) {
      log.gap_seconds = printed;
    } else if (level == "error" || level == "fatal") {
      if (log.error.empty()) log.error = line.substr(0, 400);
    } else if (level != "info") {
      continue;
    } else if (line.starts_with("Input #0")) {
      log.tracks = Tracks{.labels = {}};
      wraps = line.starts_with("Input #0, mpeg");
    } else if (line.starts_with("  Duration: ")) {
      // What lies before 0 is a codec's delay, unless the clock is about to wrap around.
      clock_start = number_after(line, "start: ").value_or(0);
      if (!wraps) clock_start = std::max(clock_start, 0.0);
    } else if (line == "Stream mapping:") {
      mapped = true;
    } else if (printed && !first_sample) {
      first_sample = printed;
    } else if (log.tracks && line.substr(std::min(line.find_first_not_of(' '), line.size()))
                                 .starts_with("Stream #0:")) {
      const std::optional<double> stream = number_after(line, "#0:");
      if (!mapped && line.find(": Audio: ") != line.npos) {
        streams.push_back(stream);
        log.tracks->labels.push_back(track_label(line));
      } else if (mapped && line.find(" -> ") != line.npos) {
        log.tracks->chosen = std::ranges::find(streams, stream) - streams.begin();
      }
    }
  }
  log.lead_seconds = first_sample.value_or(0) - clock_start;
  return log;
}

}  // namespace tutti::decoding
