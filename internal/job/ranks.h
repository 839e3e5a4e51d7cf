#pragma once

#include <functional>
#include <string>

#include "tutti/dp/collective/process_group.h"

// Keeps a job's processes in step outside the training step. Every rank must make the same calls.
namespace tutti::job {

// Runs `work`, which must not use the group, and waits for the other ranks to finish theirs. If it
// threw anywhere, every rank throws the message of the lowest such rank as a std::runtime_error.
void on_every_rank(const dp::ProcessGroup& group, const std::function<void()>& work);

// Likewise, but only rank 0 runs `work`.
void on_first_rank(const dp::ProcessGroup& group, const std::function<void()>& work);

// The same, and all ranks get its result.
std::string from_first_rank(const dp::ProcessGroup& group,
                            const std::function<std::string()>& work);

}  // namespace tutti::job
