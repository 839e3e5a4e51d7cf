#include "tutti/asr/internal/recipe.h"

#include <stdexcept>
#include <string>

namespace tutti::asr::internal {
namespace {

Recipe tiny() {
  return {.encoder = {.bands = 40,
                      .width = 96,
                      .layers = 2,
                      .heads = 4,
                      .kernel_size = 15,
                      .subsampling_channels = 32},
          .epochs = 20,
          .batch_size = 32,
          .learning_rate = 3e-3};
}

// The synthetic corpus has few clips, so smaller batches give it enough steps.
Recipe demo() {
  Recipe recipe = tiny();
  recipe.epochs = 12;
  recipe.batch_size = 8;
  recipe.learning_rate = 2e-3;
  return recipe;
}

}  // namespace

Recipe preset(std::string_view name) {
  if (name == "tiny") return tiny();
  if (name == "demo") return demo();
  throw std::invalid_argument("unknown preset '" + std::string(name) + "': use tiny or demo");
}

}  // namespace tutti::asr::internal
