#pragma once

#include <filesystem>
#include <vector>

#include "tutti/asr/internal/corpus/listing.h"
#include "tutti/asr/internal/corpus/utterance.h"

// read_corpus, for each format.
namespace tutti::asr::internal {

std::vector<Utterance> read_json_lines(const Listing& listing);
std::vector<Utterance> read_table(const Listing& listing);
std::vector<Utterance> read_kaldi(const std::filesystem::path& folder);
std::vector<Utterance> read_librispeech(const std::vector<std::filesystem::path>& transcripts);

}  // namespace tutti::asr::internal
