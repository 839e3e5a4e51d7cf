#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "tutti/dp/internal/workers/rendezvous.h"

// The collectives of the replica on this thread. Every tensor goes to the first member, which also
// speaks to the other ranks, and one result comes back to each. So traffic grows linearly with the
// members, in the backward pass too. Errors show `name`, and the members must agree on it.
namespace tutti::dp::internal {

at::Tensor all_gather_as(const std::string& name, const at::Tensor& tensor);
at::Tensor all_reduce_as(const std::string& name, const at::Tensor& tensor);

// all_reduce_as for a sum whose value the members know already from the collective before it. Only
// its gradient travels, and its values mean nothing.
at::Tensor known_sum(const std::string& name, const at::Tensor& tensor);
// The same, with zeros as its values.
at::Tensor zeroed(const at::Tensor& known);

// Any other reduction, without gradients: `fold` makes one piece of several, first of this
// process's and then of the ranks'. It gets them on one device, and all get what it returns.
using Fold = std::function<Piece(const std::vector<Piece>&)>;
Piece fold_as(const std::string& name, const Piece& own, const Fold& fold);

// Adds this member's 0-d count to that of the batch, which Rendezvous::collect then gives. A count
// that is on a device stays there.
void post_count(const at::Tensor& count);

}  // namespace tutti::dp::internal
