#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "tutti/tests/support/fuzzing.h"
#include "tutti/train/checkpoint.h"
#include "tutti/train/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto path = tutti::testing::unpack_input({data, size}, {"input"}) / "input";
  try {
    // Copying touches every element that the shapes claim.
    for (const auto& [name, tensor] : tutti::train::read_safetensors(path)) tensor.clone();
    tutti::train::read_checkpoint(path);
  } catch (const std::runtime_error& error) {
    tutti::testing::check_refusal(error);
  }
  return 0;
}
