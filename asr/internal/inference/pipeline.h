#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/transcript.h"
#include "tutti/internal/decoding/decoder.h"

// Turns recordings into transcripts. It joins their windows, the model and its tokens.
namespace tutti::asr::internal {

// Spreads recordings of any number and length over the replicas, in bounded memory, reading ahead.
// Calls `deliver` with each one's index and transcript, in order, until that returns false.
void transcribe(Listener& listener, std::span<const Utterance> recordings,
                const SearchOptions& search,
                const std::function<bool(size_t, const Transcript&)>& deliver);

// Calls `deliver` with each window's words, until that returns false. Throws std::runtime_error.
void transcribe_standard_input(Listener& listener, const decoding::Choice& choice,
                               const SearchOptions& search,
                               const std::function<bool(const Transcript&)>& deliver);

// For samples at the model's rate.
Transcript transcribe_samples(Listener& listener, std::span<const float> samples,
                              const SearchOptions& search);

}  // namespace tutti::asr::internal
