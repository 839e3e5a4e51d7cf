#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tutti/dp/sampler.h"

// A batch's number means something only for one order of the items. The loader knows that order,
// and a checkpoint the number. A loop calls both on its own thread, so they meet there.
namespace tutti::train::internal {

// For the loader. Throws std::runtime_error if this is the epoch that a run was resumed in, and the
// checkpoint was saved with another order.
void begin_epoch(const dp::Sampler& sampler, int64_t epoch, int64_t first_batch);

// For saving: the orders in which this thread has read that epoch.
std::vector<std::string> orders_in(int64_t epoch);

// For resuming. It forgets all other epochs.
void resume_in(int64_t epoch, int64_t batch, std::vector<std::string> orders);

}  // namespace tutti::train::internal
