#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>

// Collectives for code that runs in a replica. They span the replicas that have rows in this call,
// and under DataParallel::backward and evaluate those of the other ranks too. Outside a replica
// there is one member, so the same model runs unwrapped.
//
// All members must make the same calls in the same order. If they do not, or one fails, the others
// get an exception and never hang. The results are differentiable and the same on every member.
namespace tutti::dp {

// The sum over the members. The tensors must agree in shape and dtype.
at::Tensor all_reduce(const at::Tensor& tensor);

// [rows, ...] -> [all members' rows, ...], in the order of the batch. The rows may differ.
at::Tensor all_gather(const at::Tensor& tensor);

// Returns once every member has called it.
void barrier();

// Which of this process's replicas is running on this thread; 0 outside one.
size_t replica_index();

// True while your code runs for the wrapper's comparison with one device, and not for you. Skip
// logging and counting then, but compute the same.
bool in_self_check();

}  // namespace tutti::dp
