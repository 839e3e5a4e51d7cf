#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <string_view>

#include "tutti/train/autocast.h"

// The --precision flag of the programs, and the autocast that it asks for.
namespace tutti::trainer {

enum class Precision { kFloat32, kBFloat16 };

// "fp32" or "bf16". Throws std::invalid_argument for anything else.
Precision parse_precision(std::string_view name);

// train::Autocast for the flag's value.
struct Autocast : train::Autocast {
  Autocast(Precision precision, c10::DeviceType device)
      : train::Autocast(device, precision == Precision::kBFloat16 ? c10::kBFloat16 : c10::kFloat) {}
};

}  // namespace tutti::trainer
