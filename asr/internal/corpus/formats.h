#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/corpus/listing.h"
#include "tutti/asr/internal/corpus/utterance.h"

// read_corpus, for each format.
namespace tutti::asr::internal {

// What a manifest's fields or a table's columns may be called. The first that is there counts.
inline constexpr std::string_view kAudioNames[] = {
    "audio_filepath", "audio_path", "audio_file", "wav_filename", "wav_path", "file_path",
    "path",           "file_name",  "wav",        "audio",        "file"};
inline constexpr std::string_view kTextNames[] = {
    "text", "sentence", "transcript", "transcription", "wrd", "words", "normalized_text"};
inline constexpr std::string_view kChannelNames[] = {"channel_selector", "channel"};

std::vector<Utterance> read_json_lines(const Listing& listing);
// Nothing if it has no header.
std::optional<std::vector<Utterance>> read_table(const Listing& listing);
bool is_ljspeech(const Listing& listing);
std::vector<Utterance> read_ljspeech(const Listing& listing);
std::vector<Utterance> read_kaldi(const std::filesystem::path& folder);
std::vector<Utterance> read_librispeech(const std::vector<std::filesystem::path>& transcripts);

}  // namespace tutti::asr::internal
