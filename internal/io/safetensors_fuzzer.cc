#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto path = tutti::testing::unpack_input({data, size}, {"input"}) / "input";
  try {
    // Copying touches every element that the shapes claim.
    for (const auto& [name, tensor] : tutti::io::read_safetensors(path)) tensor.clone();
    tutti::io::Checkpoint{path};
  } catch (const std::runtime_error& error) {
    tutti::testing::check_refusal(error);
  }
  return 0;
}
