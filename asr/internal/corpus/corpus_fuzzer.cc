#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "tutti/asr/internal/corpus/corpus.h"
#include "tutti/asr/internal/text/unicode.h"
#include "tutti/tests/support/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace asr = tutti::asr::internal;
  const auto folder = tutti::testing::unpack_input(
      {data, size}, {"list", "a.trans.txt", "wav.scp", "text", "segments"});
  for (const auto& path : {folder / "list", folder / "a.trans.txt", folder}) {
    try {
      for (const asr::Utterance& clip : asr::read_corpus(path)) {
        const bool sound = !clip.audio.empty() && asr::repair_utf8(clip.text) == clip.text &&
                           clip.offset_seconds >= 0 && clip.duration_seconds.value_or(0) >= 0 &&
                           clip.origin.line > 0;
        if (!sound) std::abort();
      }
    } catch (const std::runtime_error& error) {
      tutti::testing::check_refusal(error);
    }
  }
  return 0;
}
