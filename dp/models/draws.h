#pragma once

#include "tutti/dp/internal/workers/random.h"

// The replicas' interception of random operators, for the loader's threads.
namespace tutti::dp::models {

using internal::Interception;
using internal::ThreadStream;

}  // namespace tutti::dp::models
