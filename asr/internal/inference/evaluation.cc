#include "tutti/asr/internal/inference/evaluation.h"

#include <cstddef>
#include <set>

#include "tutti/asr/internal/inference/pipeline.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"

namespace tutti::asr::internal {

Score evaluate(Listener& listener, std::span<const Utterance> clips,
               const EvaluateOptions& options) {
  Score score;
  BadLines bad;
  std::set<std::string> said;
  app::Progress progress("Scoring", std::ssize(clips), {.visible = options.show_progress});
  transcribe(listener, clips, options.search, [&](size_t i, const Transcript& transcript) {
    const int64_t before = score.word_errors();
    const auto alignment = score.add(clips[i].text, transcript.text(), options.exact);
    if (!transcript.error.empty()) {
      bad.add(clips[i].origin, transcript.error);
    } else if (options.on_error && score.word_errors() > before) {
      options.on_error(clips[i], alignment);
    }
    // The clips of one recording would all say the same.
    if (!transcript.warning.empty() && options.on_warning &&
        said.insert(transcript.warning).second) {
      options.on_warning(transcript.warning);
    }
    progress.advance();
    return app::StopSignals::received() == 0;
  });
  bad.refuse();
  return score;
}

}  // namespace tutti::asr::internal
