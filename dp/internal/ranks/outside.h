#pragma once

#include <functional>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/ranks/totals.h"

// Gradients that leave a backward() for something other than the model. Those of a rank's own rows
// stay with it. Those of tensors that all ranks have, such as a learnt temperature or another
// wrapper's parameters, must be summed as the model's are.
namespace tutti::dp::internal {

// A call that involves the other ranks.
struct RankCall {
  bool trains;
  // Options::same_batch_on_all_ranks.
  bool same_batch;
  // Here and below, those of all the group's wrappers. Called only if they are needed.
  std::function<std::vector<Term>()> parameters;
  // Hears of each leaf behind a split argument whose gradient will cover only this rank's rows.
  std::function<void(const Argument&, const at::Tensor& leaf)> on_leaf_behind_rows;
};

// What the ranks share of a call's arguments.
struct RankArguments {
  // If the call trains, the tensors behind those arguments that go whole, or with the same batch
  // behind all of them.
  std::vector<CommonTensor> common;
  // What must have the same values on every rank.
  std::vector<Term> must_match;
};

// Replaces some arguments by stand-ins, so it comes before Scatterer::cut.
RankArguments prepare_arguments_for_ranks(Scatterer& inputs, const RankCall& call);

// Passes on the gradients of this rank's rows,
// and leaves in `sums.outside` the totals that remain to be delivered. Every rank must call it.
void sum_outside_gradients(Peers& peers, std::vector<Term> parameters, Sums& sums);

// Throws Refusal if a gradient is for a captured tensor that is none of `parameters`. A rank
// without rows never runs the function, and could not know which tensor is meant.
void check_captured(const std::vector<OutsideGradient>& outside,
                    const std::vector<Term>& parameters);

}  // namespace tutti::dp::internal
