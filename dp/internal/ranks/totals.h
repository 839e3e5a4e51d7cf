#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "tutti/dp/internal/lockstep/peers.h"

// Sums over the ranks of tensors that not every rank has, or knows the shape of. The ranks first
// tell each other what they have, on the host, and the tensors then travel in flat buckets.
namespace tutti::dp::internal {

struct Term {
  // Pairs it with the other ranks' terms.
  std::string name;
  // Undefined if this rank adds nothing.
  at::Tensor tensor;
};

struct Total {
  // Detached. Undefined if no rank had the term, and on the host if all had it there.
  at::Tensor tensor;
  // Whether any rank's term needed a gradient.
  bool differentiable = false;
};

// One for each of `terms`. The ranks must agree on `what`. Throws std::invalid_argument on every
// rank if the shapes or types of a term differ.
std::vector<Total> sum_over_ranks(Peers& peers, const std::string& what,
                                  const std::vector<Term>& terms);

// Every rank's numbers.
template <class Number>
std::vector<std::vector<Number>> gather_numbers(const Peers& peers, const std::string& what,
                                                const std::vector<Number>& own) {
  const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Number));
  std::vector<std::vector<Number>> all;
  for (const auto& other : peers.control().all_gather(what, bytes)) {
    auto& numbers = all.emplace_back(other.size() / sizeof(Number));
    other.copy(reinterpret_cast<char*>(numbers.data()), other.size());
  }
  return all;
}

}  // namespace tutti::dp::internal
