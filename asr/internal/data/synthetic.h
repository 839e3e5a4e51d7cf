#pragma once

#include <filesystem>

// The corpus that //asr:train uses when it is given none. It is synthesised on the spot, so the
// first command needs no download.
namespace tutti::asr::internal {

struct SyntheticOptions {
  int train_clips = 600;
  int valid_clips = 100;
};

// Has the program `flite` speak strings of one to five digits, in five voices and at varying
// speeds. Writes WAV files, train.jsonl and valid.jsonl into `folder`, which it creates. No
// validation string is among the training strings. The same options give the same corpus.
//
// Throws std::runtime_error if flite cannot be run or fails.
void synthesize_digits(const std::filesystem::path& flite, const std::filesystem::path& folder,
                       const SyntheticOptions& options = {});

}  // namespace tutti::asr::internal
