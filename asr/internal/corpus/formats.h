#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "tutti/asr/internal/corpus/listing.h"
#include "tutti/asr/internal/corpus/utterance.h"

// read_corpus, for each format.
namespace tutti::asr::internal {

// JSON Lines, or SpeechBrain's one object of named clips.
std::vector<Utterance> read_manifest(const Listing& listing);
// Nothing if it has no header.
std::optional<std::vector<Utterance>> read_table(const Listing& listing);
bool is_ljspeech(const Listing& listing);
std::vector<Utterance> read_ljspeech(const Listing& listing);
std::vector<Utterance> read_kaldi(const std::filesystem::path& folder);
std::vector<Utterance> read_librispeech(const std::vector<std::filesystem::path>& transcripts);

}  // namespace tutti::asr::internal
