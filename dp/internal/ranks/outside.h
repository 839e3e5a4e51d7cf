#pragma once

#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/ranks/totals.h"

// Gradients that leave a backward() for something other than the model. Those of a rank's own rows
// stay with it. Those of tensors that all ranks have, such as a learnt temperature or another
// wrapper's parameters, must be summed as the model's are.
namespace tutti::dp::internal {

bool is_among(const at::Tensor& tensor, const std::vector<Term>& terms);

// The tensors behind those arguments that go whole, or with `same_batch` behind all of them. Some
// arguments are replaced by stand-ins. Here and below, `parameters` are those of all the group's
// wrappers.
std::vector<CommonTensor> find_common_tensors(std::vector<Argument>& arguments, bool same_batch,
                                              const std::vector<Term>& parameters);

// Passes on the gradients of this rank's rows,
// and leaves in `sums.outside` the totals that remain to be delivered. Every rank must call it.
void sum_outside_gradients(Peers& peers, std::vector<Term> parameters, Sums& sums);

// Throws Refusal if a gradient is for a captured tensor that is none of `parameters`. A rank
// without rows never runs the function, and could not know which tensor is meant.
void check_captured(const std::vector<OutsideGradient>& outside,
                    const std::vector<Term>& parameters);

}  // namespace tutti::dp::internal
