#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "tutti/asr/internal/model/model_files.h"
#include "tutti/tests/support/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace asr = tutti::asr::internal;
  const auto folder = tutti::testing::unpack_input(
      {data, size}, {"config.json", "preprocessor_config.json", "tokenizer.json"});
  try {
    // What was accepted must be usable.
    const asr::ModelConfig config = asr::ModelFolder(folder).config();
    if (config.frames(1 << 24) <= 0) std::abort();
    std::vector<int64_t> ids = config.tokens.encode("the cat");
    ids.push_back(config.tokens.classes() - 2);
    config.tokens.decode(ids);
    asr::to_json(config).dump();
  } catch (const std::runtime_error& error) {
    tutti::testing::check_refusal(error);
  }
  return 0;
}
