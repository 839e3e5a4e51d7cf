#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/internal/transports/c10d_communicator.h"

namespace tutti::dp::internal {

// Every rank's text.
using GatherTexts = std::function<std::vector<std::string>(const std::string&)>;

// A group for ranks on one machine, which needs no threads and no sockets. Gloo's threads compete
// with the ranks for the cores, so that one exchange takes milliseconds. An operation is carried
// out when it, or a later one, is waited for.
//
// Null on every rank unless all are processes that can share memory, and none has set
// TUTTI_SHARED_MEMORY to 0.
std::unique_ptr<Communicator> make_shared_group(const Membership& membership,
                                                const GatherTexts& gather);

}  // namespace tutti::dp::internal
