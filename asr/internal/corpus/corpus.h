#pragma once

#include <filesystem>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

namespace tutti::asr::internal {

// Lists the clips of a NeMo manifest, a CSV or TSV table, or a LibriSpeech or Kaldi folder;
// docs/corpora.md gives the formats and limits. Opens no audio, and never runs anything.
//
// Throws std::runtime_error if it is none of those, lists nothing, or has bad lines, which it gives
// by number.
std::vector<Utterance> read_corpus(const std::filesystem::path& path);

}  // namespace tutti::asr::internal
