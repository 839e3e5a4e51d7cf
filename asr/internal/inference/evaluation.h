#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"
#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/text/scoring.h"

namespace tutti::asr::internal {

struct EvaluateOptions {
  SearchOptions search = {};
  // Counts case and punctuation.
  bool exact = false;
  bool show_progress = true;
  // Gets each clip that has an error.
  std::function<void(const Utterance&, const std::vector<AlignedWord>&)> on_error = {};
  std::function<void(const std::string&)> on_warning = {};
};

// Scores the transcripts against the texts, but gives up at a stop signal. Throws
// std::runtime_error with every line whose audio is unreadable.
Score evaluate(Listener& listener, std::span<const Utterance> clips,
               const EvaluateOptions& options = {});

}  // namespace tutti::asr::internal
