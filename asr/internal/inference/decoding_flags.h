#pragma once

#include <cstdint>

#include "tutti/asr/internal/inference/recognizer.h"

// Linking this gives a program --model, --devices, --precision and --beam. Functions throw for bad
// values and unusable models.
namespace tutti::asr::internal {

int64_t beam_from_flags();
Recognizer recognizer_from_flags();

}  // namespace tutti::asr::internal
