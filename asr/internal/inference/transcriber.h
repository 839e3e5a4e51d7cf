#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/text/scoring.h"
#include "tutti/asr/internal/text/transcript.h"

// Turns recordings into transcripts, and a corpus into a score. It joins the chunk reader, the
// recogniser and the tokens.
namespace tutti::asr::internal {

// Spreads recordings of any number and length over the replicas, in bounded memory, reading ahead.
// Calls `deliver` with each one's index and transcript, in order, until that returns false.
void transcribe(Recognizer& recognizer, std::span<const Utterance> recordings, int64_t beam,
                const std::function<bool(size_t, const Transcript&)>& deliver);

struct EvaluateOptions {
  int64_t beam = 1;
  // Counts case and punctuation.
  bool exact = false;
  bool show_progress = true;
  // Gets each clip that has an error.
  std::function<void(const Utterance&, const std::vector<AlignedWord>&)> on_error = {};
};

// Scores the transcripts against the texts, but gives up at a stop signal. Throws
// std::runtime_error with every line whose audio is unreadable.
Score evaluate(Recognizer& recognizer, std::span<const Utterance> clips,
               const EvaluateOptions& options = {});

}  // namespace tutti::asr::internal
