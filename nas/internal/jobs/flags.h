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
bool flags_shape_cells();
// The name of a given flag that only training uses, or an empty string.
std::string given_training_flag();
// Those of the given flags that //nas:train needs after this search, each after a space.
std::string flags_for_training();
void override_shape_from_flags(Shape& shape, SpaceName space);
void override_from_flags(WeightRecipe& recipe, SpaceName space);

// The name of the first of these optional flags that was given, or an empty string.
template <class... Flags>
std::string first_given(const Flags&... flags) {
  std::string name;
  const auto look_at = [&](const auto& flag) {
    if (name.empty() && absl::GetFlag(flag)) name = absl::GetFlagReflectionHandle(flag).Name();
  };
  (look_at(flags), ...);
  return name;
}

template <class... Flags>
bool any_given(const Flags&... flags) {
  return !first_given(flags...).empty();
}

// Throws unless the flag's name is empty. `user` is as in "--space=macro".
inline void refuse_flag(const std::string& user, const std::string& name) {
  if (!name.empty()) throw std::invalid_argument(absl::StrCat(user, " has no use for --", name));
}

// Unless they are `used`, none of these optional flags may be given.
template <class... Flags>
void refuse_unless(bool used, const std::string& user, const Flags&... flags) {
  if (!used) refuse_flag(user, first_given(flags...));
}

}  // namespace tutti::nas::internal
