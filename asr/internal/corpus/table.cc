#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/asr/internal/corpus/rows.h"
#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRowsAboveHeader = 20;

// Where the columns are, counted from 0.
struct Header {
  std::vector<std::string> names;
  std::optional<size_t> audio, text, channel, start, end, duration;
  // A column of times in another unit than seconds.
  std::string foreign_time;
};

// A column of times, such as "start_time_ms".
struct TimeColumn {
  std::string_view name;
  bool in_seconds;
};

// `key` is a column's name, folded and without spaces.
std::optional<TimeColumn> as_time_column(std::string_view key) {
  for (const std::string_view name : {"offset", "start", "begin", "end", "stop", "duration"}) {
    std::string_view unit = key;
    if (!absl::ConsumePrefix(&unit, name)) continue;
    absl::ConsumePrefix(&unit, "time");
    const auto among = [&](std::initializer_list<std::string_view> units) {
      return std::ranges::count(units, unit) > 0;
    };
    if (among({"", "s", "sec", "secs", "seconds"})) return TimeColumn{name, true};
    if (among({"ms", "msec", "millis", "milliseconds", "sample", "samples", "frame", "frames"})) {
      return TimeColumn{name, false};
    }
  }
  return std::nullopt;
}

Header parse_header(const std::vector<std::string>& cells) {
  std::vector<std::string> keys;
  std::string foreign;
  for (const std::string& cell : cells) {
    std::string& key = keys.emplace_back(fold_nfkc(std::string_view(cell).substr(0, 100)));
    std::erase(key, ' ');
    const auto time = as_time_column(key);
    if (time && time->in_seconds) key = time->name;
    if (time && !time->in_seconds && time->name != "duration") foreign = cell;
  }
  const auto find_any = [&](std::span<const std::string_view> names) -> std::optional<size_t> {
    for (const std::string_view name : names) {
      const auto key = std::ranges::find(keys, absl::StrReplaceAll(name, {{"_", ""}}));
      if (key != keys.end()) return key - keys.begin();
    }
    return std::nullopt;
  };
  const auto find = [&](std::initializer_list<std::string_view> names) { return find_any(names); };
  return {.names = cells,
          .audio = find_any(kAudioNames),
          .text = find_any(kTextNames),
          .channel = find_any(kChannelNames),
          .start = find({"offset", "start", "begin"}),
          .end = find({"end", "stop"}),
          .duration = find({"duration"}),
          .foreign_time = foreign};
}

class Table {
 public:
  // `rows` stand on the header.
  Table(const Listing& listing, Rows rows, char delimiter)
      : listing_(listing),
        rows_(std::move(rows)),
        header_(parse_header(rows_.cells())),
        width_(rows_.width()),
        delimiter_(delimiter),
        // Common Voice names its files without their folder.
        folders_(search_folders(listing.path().parent_path(), "clips")) {}

  std::vector<Utterance> read() {
    std::vector<Utterance> utterances;
    BadLines bad;
    if (!header_.foreign_time.empty()) {
      bad.add(listing_.origin(rows_.line()),
              quote(header_.foreign_time) + ": give times in seconds");
    } else if (header_.end && !header_.start) {
      bad.add(listing_.origin(rows_.line()), "there is a column of ends, but none named 'start'");
    }
    bad.refuse();
    while (rows_.next()) {
      // Tables that were joined repeat their header.
      if (rows_.cells() == header_.names) continue;
      try {
        utterances.push_back(parse_row());
      } catch (const std::runtime_error& error) {
        bad.add(listing_.origin(rows_.line()), error.what());
      }
    }
    bad.refuse();
    return utterances;
  }

 private:
  std::string_view cell(size_t column) const {
    return column < rows_.cells().size() ? std::string_view(rows_.cells()[column]) : "";
  }

  std::optional<double> seconds(std::optional<size_t> column) const {
    if (!column || cell(*column).empty()) return std::nullopt;
    const std::string_view text = cell(*column);
    const size_t comma = text.find(',');
    if (delimiter_ == ',' && comma != std::string_view::npos && comma + 4 == text.size() &&
        text[0] != '0') {
      throw std::runtime_error(absl::StrCat(header_.names[*column], " is ", quote(text),
                                            ", which could be two numbers: write no comma in it"));
    }
    return parse_seconds(text, header_.names[*column]);
  }

  // Between two stray quotes, whole rows look like one text.
  void check_no_row_is_swallowed() const {
    const std::string_view text = cell(*header_.text);
    const size_t line_end = text.find('\n');
    const std::string extension = fs::path(cell(*header_.audio)).extension();
    if (line_end == std::string_view::npos || extension.empty()) return;
    if (text.find(extension, line_end) != std::string_view::npos) {
      throw std::runtime_error(
          "a quote takes in the next rows: close it on this line, or remove it");
    }
  }

  Utterance parse_row() const {
    if (rows_.unclosed()) throw std::runtime_error("a quote is never closed");
    // Empty cells at the end hide a stray delimiter only if the text is not the last column.
    const bool shifted = rows_.width() > width_ && *header_.text + 1 < header_.names.size();
    if (rows_.cells().size() > header_.names.size() || shifted) {
      throw std::runtime_error(absl::StrCat(rows_.width(), " cells under a header of ", width_,
                                            ": put the text in quotes"));
    }
    check_no_row_is_swallowed();
    if (std::cmp_less_equal(rows_.width(), *header_.text)) {
      throw std::runtime_error("no cell for " + quote(header_.names[*header_.text]));
    }
    Utterance utterance{.audio = locate(cell(*header_.audio), folders_),
                        .text = transcript(cell(*header_.text)),
                        .origin = listing_.origin(rows_.line())};
    if (header_.channel) {
      utterance.channel = parse_channel(cell(*header_.channel), header_.names[*header_.channel]);
    }
    const std::optional<double> start = seconds(header_.start);
    utterance.offset_seconds = start.value_or(0);
    if (const std::optional<double> end = seconds(header_.end)) {
      end_at(*end, utterance);
    } else if (start) {
      // As in a manifest, a duration counts only where it ends a segment.
      if (const auto length = seconds(header_.duration); length > 0.0)
        utterance.duration_seconds = length;
    }
    return utterance;
  }

  const Listing& listing_;
  Rows rows_;
  Header header_;
  int64_t width_;
  char delimiter_;
  std::vector<fs::path> folders_;
};

}  // namespace

std::optional<std::vector<Utterance>> read_table(const Listing& listing) {
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    Rows rows(listing.text(), delimiter);
    for (int i = 0; i <= kMostRowsAboveHeader && rows.next(); ++i) {
      const Header header = parse_header(rows.cells());
      if (header.audio && header.text) return Table(listing, rows, delimiter).read();
    }
  }
  return std::nullopt;
}

}  // namespace tutti::asr::internal
