#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

namespace tutti::asr::internal {

// Lists the clips of a JSON manifest, a CSV or TSV table, or a LibriSpeech, LJSpeech or Kaldi
// folder; docs/corpora.md gives the formats and limits. Never runs a command from the corpus. Opens
// audio only to learn the rate of times that are given in samples. Clips that name no channel of
// their own get `channel`.
//
// Throws std::runtime_error if it is none of those, lists nothing, or has bad lines, which it gives
// by number.
std::vector<Utterance> read_corpus(const std::filesystem::path& path,
                                   std::optional<int64_t> channel = std::nullopt);

}  // namespace tutti::asr::internal
