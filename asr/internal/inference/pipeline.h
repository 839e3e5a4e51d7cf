#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/transcript.h"

// Turns recordings into transcripts. It joins their windows, the model and its tokens.
namespace tutti::asr::internal {

// Spreads recordings of any number and length over the replicas, in bounded memory, reading ahead.
// Calls `deliver` with each one's index and transcript, in order, until that returns false.
void transcribe(Listener& listener, std::span<const Utterance> recordings, int64_t beam,
                const std::function<bool(size_t, const Transcript&)>& deliver);

// The same for samples at the model's rate.
Transcript transcribe_samples(Listener& listener, std::span<const float> samples, int64_t beam);

}  // namespace tutti::asr::internal
