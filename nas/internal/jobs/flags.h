#pragma once

#include <absl/flags/flag.h>
#include <absl/flags/reflection.h>
#include <absl/strings/str_cat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

#include "tutti/nas/budget.h"
#include "tutti/nas/internal/search/recipes.h"

// The flags that //nas:search and //nas:train share. Bad values throw std::invalid_argument.
namespace tutti::nas::internal {

std::filesystem::path data_from_flags();
int64_t image_size_from_flags();
std::string preset_from_flags();
std::optional<SpaceName> space_from_flags();
Budget budget_from_flags();
// Whether any flag of that kind was given.
bool flags_shape_cells();
bool flags_shape_training();
void refuse_training_flags(const std::string& user);
// Those of the given flags that //nas:train needs after this search, each after a space.
std::string flags_for_training();
void override_shape_from_flags(Shape& shape, SpaceName space);
void override_from_flags(WeightRecipe& recipe, SpaceName space);

template <class... Flags>
bool any_given(const Flags&... flags) {
  return (absl::GetFlag(flags).has_value() || ...);
}

// Unless they are `used`, none of these optional flags may be given. `user` is as in
// "--space=macro".
template <class... Flags>
void refuse_unless(bool used, const std::string& user, const Flags&... flags) {
  const auto check = [&](const auto& flag) {
    if (used || !absl::GetFlag(flag)) return;
    throw std::invalid_argument(
        absl::StrCat(user, " has no use for --", absl::GetFlagReflectionHandle(flag).Name()));
  };
  (check(flags), ...);
}

}  // namespace tutti::nas::internal
