#pragma once

#include <filesystem>

#include "tutti/asr/transcriber.h"
#include "tutti/device/policy.h"

// Linking this gives a program --model, --devices, --precision, --beam, --hotwords, --channel and
// --track.
namespace tutti::asr::internal {

struct DecodingFlags {
  std::filesystem::path model;
  device::Placement placement;
  TranscriberOptions options;
};

// Throws std::invalid_argument for a bad value.
DecodingFlags decoding_flags();

}  // namespace tutti::asr::internal
