#include "tutti/asr/internal/corpus/corpus.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tutti/asr/internal/corpus/formats.h"
#include "tutti/asr/internal/corpus/listing.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTranscriptSuffix = ".trans.txt";

// In lower case, and from before a ".gz".
std::string list_extension(const fs::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return extension == ".gz" ? list_extension(path.stem()) : extension;
}

bool is_json_name(const fs::path& path) {
  const std::string extension = list_extension(path);
  return extension == ".jsonl" || extension == ".json";
}

std::vector<Utterance> read_file(const fs::path& path) {
  const std::string name = path.filename();
  if (name == "wav.scp") return read_kaldi(path.parent_path());
  if (name.ends_with(kTranscriptSuffix)) return read_librispeech({path});
  const Listing listing(path);
  const std::string_view text = absl::StripLeadingAsciiWhitespace(listing.text());
  if (text.empty()) return {};
  if (text.starts_with('{') || is_json_name(path)) return read_manifest(listing);
  if (auto table = read_table(listing)) return std::move(*table);
  if (is_ljspeech(listing)) return read_ljspeech(listing);
  throw std::runtime_error(
      path.string() +
      " is neither JSON Lines nor a CSV or TSV table with a header that names the audio (path, "
      "file_name, audio_filepath, ...) and the text (text, sentence, transcript, ...), nor "
      "LJSpeech's NAME|TEXT beside a folder wavs");
}

std::vector<Utterance> read_folder(const fs::path& folder) {
  if (is_present(folder / "wav.scp")) return read_kaldi(folder);
  std::set<std::string> lists;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string extension = list_extension(entry);
    if (is_json_name(entry) || extension == ".csv" || extension == ".tsv") {
      lists.insert(entry.path().filename());
    }
  }
  std::set<fs::path> transcripts;
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink |
                            fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator it(folder, kOptions), end; it != end; ++it) {
    // Deep enough for a folder above LibriSpeech/subset/speaker/chapter. It also ends loops of
    // links.
    const bool hidden = it->path().filename().string().starts_with('.');
    if (hidden || it.depth() >= 4) it.disable_recursion_pending();
    if (!hidden && it->path().string().ends_with(kTranscriptSuffix)) transcripts.insert(*it);
  }
  if (!transcripts.empty()) return read_librispeech({transcripts.begin(), transcripts.end()});
  if (lists.size() == 1) return read_file(folder / *lists.begin());
  throw std::runtime_error(
      folder.string() +
      (lists.empty() ? " is no corpus: it has no wav.scp, no .trans.txt files, "
                       "and no manifest or table"
                     : " has several lists, so name one of them: " + absl::StrJoin(lists, ", ")));
}

}  // namespace

std::vector<Utterance> read_corpus(const fs::path& path, std::optional<int64_t> channel) {
  std::error_code ignored;
  std::vector<Utterance> utterances =
      fs::is_directory(path, ignored) ? read_folder(path) : read_file(path);
  if (utterances.empty()) throw std::runtime_error(path.string() + " lists no clips");
  for (Utterance& utterance : utterances) {
    if (!utterance.channel) utterance.channel = channel;
  }
  return utterances;
}

}  // namespace tutti::asr::internal
