#pragma once

#include <optional>
#include <string>

#include "tutti/dp/internal/check/trial.h"

namespace tutti::dp::internal {

struct Mixing {
  // Such as "mean", or empty if no operator was found.
  std::string op;
  // Such as ", after the layer 'encoder',", or empty.
  std::string place;
  // Whether all operators could be compared.
  bool is_certain = false;
};

// Finds the first operator by which a row's values come to depend on the other rows, other than
// through a sum or a mean that goes straight into the loss. It compares the operators of the whole
// rows with those of a shard.
Mixing find_mixing(const Subject& subject, const Trial& trial);

}  // namespace tutti::dp::internal
