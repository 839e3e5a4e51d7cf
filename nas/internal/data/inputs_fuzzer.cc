#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "tutti/nas/genotype.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/internal/data/picture.h"
#include "tutti/tests/support/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace nas = tutti::nas;
  const auto folder = tutti::testing::unpack_input(
      {data, size}, {"train-images-idx3-ubyte", "train-labels-idx1-ubyte"});
  const auto attempt = [](const auto& read) {
    try {
      read();
    } catch (const std::runtime_error& error) {
      tutti::testing::check_refusal(error);
    }
  };
  attempt([&] { nas::internal::read_images(folder, nas::internal::Part::kTrain, 8); });
  attempt([&] { nas::internal::read_picture(folder / "train-images-idx3-ubyte"); });
  attempt([&] {
    const nas::Genotype genotype = nas::read_genotype(folder / "train-images-idx3-ubyte");
    if (nas::parse_genotype(to_darts_text(genotype)) != genotype) std::abort();
  });
  return 0;
}
