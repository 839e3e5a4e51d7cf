#include "tutti/internal/trainer/precision.h"

#include <stdexcept>
#include <string>

namespace tutti::trainer {

Precision parse_precision(std::string_view name) {
  if (name == "fp32") return Precision::kFloat32;
  if (name == "bf16") return Precision::kBFloat16;
  throw std::invalid_argument("unknown precision '" + std::string(name) + "': use fp32 or bf16");
}

}  // namespace tutti::trainer
