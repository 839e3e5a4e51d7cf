#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "tutti/internal/io/files.h"
#include "tutti/tests/python_models/records.h"
#include "tutti/tests/support/fuzzing.h"
#include "tutti/train/python_model.h"

// The input is the graph and the two indexes. LibTorch's own code reads the zip around them.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto folder = tutti::testing::unpack_input({data, size}, {"graph", "weights", "constants"});
  tutti::testing::Records records = {{"archive_format", "pt2"}, {"archive_version", "0"}};
  for (const auto& [file, record] :
       {std::pair("graph", "models/model.json"),
        std::pair("weights", "data/weights/model_weights_config.json"),
        std::pair("constants", "data/constants/model_constants_config.json")}) {
    if (exists(folder / file)) records[record] = tutti::io::read_file(folder / file, 1 << 30);
  }
  for (int number = 0; number < 8; ++number) {
    records["data/weights/weight_" + std::to_string(number)].resize(400);
    records["data/constants/tensor_" + std::to_string(number)].resize(400);
  }
  tutti::testing::write_records(folder / "model.pt2", records);
  try {
    tutti::train::PythonModel(folder / "model.pt2")->clone();
  } catch (const std::runtime_error& error) {
    tutti::testing::check_refusal(error);
  }
  return 0;
}
