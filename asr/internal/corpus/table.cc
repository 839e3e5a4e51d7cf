#include <absl/strings/str_cat.h>

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/asr/internal/corpus/fields.h"
#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/asr/internal/corpus/rows.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRowsAboveHeader = 20;

class Table {
 public:
  // `rows` stand on the header.
  Table(const Listing& listing, Rows rows, char delimiter)
      : listing_(listing),
        rows_(std::move(rows)),
        header_(rows_.cells()),
        width_(rows_.width()),
        delimiter_(delimiter),
        // Common Voice names its files without their folder.
        folders_(search_folders(listing.path().parent_path(), "clips")) {}

  std::vector<Utterance> read() {
    std::vector<Utterance> utterances;
    BadLines bad;
    try {
      header_.check_times();
    } catch (const std::runtime_error& error) {
      bad.add(listing_.origin(rows_.line()), error.what());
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

  Cell checked_cell(size_t column) const {
    const std::string_view text = cell(column);
    const bool is_time = column == row_.start || column == row_.end || column == row_.duration;
    const size_t comma = text.find(',');
    if (is_time && delimiter_ == ',' && comma != std::string_view::npos &&
        comma + 4 == text.size() && text[0] != '0') {
      throw std::runtime_error(absl::StrCat(header_.names[column], " is ", quote(text),
                                            ", which could be two numbers: write no comma in it"));
    }
    return {std::string(text), header_.names[column]};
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

  Utterance parse_row() {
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
    std::vector<bool> blanks;
    for (size_t i = 0; i < header_.names.size(); ++i) blanks.push_back(is_blank(cell(i)));
    if (blanks != row_.blanks) row_ = Fields(header_.names, std::move(blanks));
    row_.check_times();
    return parse_clip(
        row_, [&](size_t column) { return checked_cell(column); }, folders_,
        listing_.origin(rows_.line()));
  }

  const Listing& listing_;
  Rows rows_;
  Fields header_, row_;
  int64_t width_;
  char delimiter_;
  std::vector<fs::path> folders_;
};

}  // namespace

std::optional<std::vector<Utterance>> read_table(const Listing& listing) {
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    Rows rows(listing.text(), delimiter);
    for (int i = 0; i <= kMostRowsAboveHeader && rows.next(); ++i) {
      const Fields header(rows.cells());
      if (header.audio && header.text) return Table(listing, rows, delimiter).read();
    }
  }
  return std::nullopt;
}

}  // namespace tutti::asr::internal
