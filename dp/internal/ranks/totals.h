#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "tutti/dp/internal/lockstep/ranks.h"

// Shares tensors that not every rank has, or knows the shape of. The ranks first tell each other
// what they have, on the host. Single numbers go along with that, and the rest follows flat.
namespace tutti::dp::internal {

// What stands for a name between the ranks.
int64_t hash_of_name(const std::string& name);

struct Offer {
  // Pairs it with the other ranks' offers.
  std::string name;
  // Undefined ones are left out.
  std::vector<at::Tensor> tensors;
  // The ranks want only the sum, in any order that repeats. Each then has one tensor at most.
  bool is_added = false;
};

struct Offered {
  // Detached, and in the order of the ranks. A sum is on the host if all its terms were.
  std::vector<at::Tensor> tensors;
  // Where each came from. For a sum, the first that added to it.
  std::vector<int> ranks;
};

// What all ranks have under the name of each of `offers`. They must agree on `what`. Throws
// std::invalid_argument on every rank if the terms of a sum differ in shape.
std::vector<Offered> share(Ranks& ranks, const std::string& what, const std::vector<Offer>& offers);

// share() for sums alone. One that no rank adds to is undefined.
std::vector<at::Tensor> sum_over_ranks(Ranks& ranks, const std::string& what,
                                       const std::vector<Term>& terms);

}  // namespace tutti::dp::internal
