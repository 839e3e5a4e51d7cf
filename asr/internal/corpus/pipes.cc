#include "tutti/asr/internal/corpus/pipes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <vector>

namespace tutti::asr::internal {
namespace {

// Each program's options that leave the audio as it is, with commas between them.
const std::map<std::string, std::string_view> kPlainOptions = {
    {"cat", ""},
    {"flac", "-c,-d,-s,-cd,-dc,-cds,-csd,-dcs,-dsc,-scd,-sdc,--stdout,--decode,--silent"},
    {"sph2pipe", "-f wav,-f rif,-p"},
    {"sox", "-t wav,-t flac,-t mp3,-t sph,-t ogg,-b 16,-e signed-integer,-e signed,-q,-V0,-V1,-"},
    {"ffmpeg",
     "-i,-f wav,-nostdin,-hide_banner,-vn,-v quiet,-v error,-loglevel quiet,-loglevel error,"
     "-acodec pcm_s16le,-c:a pcm_s16le,pipe:1,pipe:,-"},
};

// Consumes the words of `phrase` and the space after them.
bool consume_words(std::string_view& rest, std::string_view phrase) {
  if (!rest.starts_with(phrase)) return false;
  if (rest.size() > phrase.size() && !absl::ascii_isspace(rest[phrase.size()])) return false;
  rest = absl::StripLeadingAsciiWhitespace(rest.substr(phrase.size()));
  return true;
}

// Consumes a word, which may be in quotes. Empty if a shell would do more than pass it on.
std::string_view consume_literal(std::string_view& rest) {
  const bool quoted = rest.starts_with('\'') || rest.starts_with('"');
  const size_t end = quoted ? rest.find(rest[0], 1) : rest.find_first_of(" \t");
  if (quoted && end == std::string_view::npos) return {};
  const std::string_view whole = rest.substr(0, quoted ? end + 1 : end);
  const std::string_view word = quoted ? whole.substr(1, end - 1) : whole;
  const char* special = quoted ? "$`\\" : "$`\\|&;<>()*?[]{}'\"";
  const bool literal = word.find_first_of(special) == std::string_view::npos &&
                       !word.starts_with('-') && !word.starts_with('~');
  return literal && consume_words(rest, whole) ? word : "";
}

}  // namespace

std::optional<PipeSource> source_of_pipe(std::string_view command) {
  if (!absl::ConsumeSuffix(&command, "|")) return std::nullopt;
  const std::string program = std::filesystem::path(consume_literal(command)).filename();
  const auto known = kPlainOptions.find(program);
  if (known == kPlainOptions.end()) return std::nullopt;
  const std::vector<std::string_view> options =
      absl::StrSplit(known->second, ',', absl::SkipEmpty());
  const auto consume = [&](std::string_view option) { return consume_words(command, option); };
  PipeSource source;
  while (!command.empty()) {
    if (std::ranges::any_of(options, consume)) continue;
    // sph2pipe counts its two channels from 1.
    if (program == "sph2pipe" && consume("-c 1")) {
      source.channel = 0;
    } else if (program == "sph2pipe" && consume("-c 2")) {
      source.channel = 1;
    } else {
      // A second word is another file, or an effect.
      if (!source.path.empty()) return std::nullopt;
      source.path = consume_literal(command);
      if (source.path.empty()) return std::nullopt;
    }
  }
  if (source.path.empty()) return std::nullopt;
  return source;
}

}  // namespace tutti::asr::internal
