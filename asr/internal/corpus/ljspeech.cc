// LJSpeech's metadata.csv, which has no header: NAME|TEXT|NORMALISED TEXT.

#include <absl/strings/ascii.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/asr/internal/corpus/rows.h"

namespace tutti::asr::internal {

bool is_ljspeech(const Listing& listing) {
  const std::string_view text = absl::StripLeadingAsciiWhitespace(listing.text());
  return text.find('|') < text.find('\n') && is_present(listing.path().parent_path() / "wavs");
}

std::vector<Utterance> read_ljspeech(const Listing& listing) {
  const auto folders = search_folders(listing.path().parent_path(), "wavs");
  std::vector<Utterance> utterances;
  size_t written_bytes = 0;
  size_t spoken_bytes = 0;
  BadLines bad;
  // Line by line, since its quotes are text and need not be closed.
  listing.for_each_line(bad, [&](std::string_view line, const Origin& origin) {
    Rows row(line, '|');
    if (!row.next()) return;
    const std::vector<std::string>& cells = row.cells();
    if (row.width() < 2 || cells.size() > 3) {
      throw std::runtime_error("expected NAME|TEXT or NAME|TEXT|NORMALISED TEXT");
    }
    std::string audio = locate(cells[0] + ".wav", folders);
    if (!is_present(audio) && std::filesystem::path(cells[0]).has_extension()) {
      audio = locate(cells[0], folders);
    }
    utterances.push_back({.audio = audio,
                          .text = transcript(cells.size() > 1 ? cells.back() : ""),
                          .origin = origin});
    if (cells.size() < 3) return;
    written_bytes += cells[1].size();
    spoken_bytes += cells[2].size();
  });
  bad.refuse();
  // Normalising spells numbers out, so it does not shorten a corpus by much.
  if (2 * spoken_bytes < written_bytes) {
    throw std::runtime_error(listing.path().string() +
                             " has a third column that is too short to be the normalised text: "
                             "add a header, such as path|text|speaker, and give whole file names");
  }
  return utterances;
}

}  // namespace tutti::asr::internal
