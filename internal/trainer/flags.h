#pragma once

#include <absl/flags/flag.h>
#include <absl/flags/reflection.h>

#include <optional>
#include <string>

#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/run.h"

// Linking this gives a trainer --out, --resume, --devices, --precision, --seed, --shards,
// --log_every, --checkpoint_seconds and --timeout.
namespace tutti::trainer {

// Reads those flags and joins the job's other processes. Throws std::invalid_argument for a bad
// value.
RunOptions run_options_from_flags();

// Sets `value` if the flag was given. Throws as within() does.
template <class T>
void override_with(const absl::Flag<std::optional<T>>& flag, double least, double most, T& value) {
  const std::string name(absl::GetFlagReflectionHandle(flag).Name());
  if (const auto given = absl::GetFlag(flag))
    value = app::within(name.c_str(), *given, least, most);
}

}  // namespace tutti::trainer
