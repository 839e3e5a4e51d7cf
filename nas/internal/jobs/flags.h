#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "tutti/nas/internal/search/recipes.h"

// The flags that //nas:search and //nas:train share. Bad values throw std::invalid_argument.
namespace tutti::nas::internal {

std::filesystem::path data_from_flags();
int64_t image_size_from_flags();
std::string preset_from_flags();
// Those of the given flags that //nas:train needs after this search, each after a space.
std::string flags_for_training();
void override_from_flags(WeightRecipe& recipe);

}  // namespace tutti::nas::internal
