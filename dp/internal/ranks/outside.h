#pragma once

#include <functional>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"

// Where each rank passes a batch of its own, so is the graph that its arguments were computed with.
// Each rank runs that graph, and the ranks add up what it brings to the leaves that all of them
// have, such as a learnt temperature or a wrapper's parameters.
namespace tutti::dp::internal {

// The leaves behind the arguments that go whole, other than the `parameters` of the group's
// wrappers. `on_other_leaf` hears of each further leaf behind a split argument, whose gradient will
// cover only this rank's rows.
std::vector<Term> find_common_leaves(
    const std::vector<Argument>& arguments, std::vector<Term> parameters,
    const std::function<void(const Argument&, const at::Tensor& leaf)>& on_other_leaf);

// Passes on the gradients of this rank's rows, and leaves in `sums.outside` the totals that remain
// to be delivered. Every rank must call it.
void sum_outside_gradients(Ranks& ranks, std::vector<Term> parameters, Sums& sums);

// Whether the backward pass on this thread is that function's.
bool ranks_will_add_gradients();

}  // namespace tutti::dp::internal
