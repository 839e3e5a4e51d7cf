#pragma once

#include <map>
#include <string>

#include "tutti/dp/collective/process_group.h"

// What must be the same on every rank and in a resumed run.
namespace tutti::job {

// By names that users know. All of it is UTF-8.
using Settings = std::map<std::string, std::string>;

// Throws std::runtime_error with every difference, since one flag may change the defaults of
// others. `they` and `we` are the subjects of its sentence.
void check_same_settings(const Settings& theirs, const Settings& ours, const std::string& they,
                         const std::string& we);

// The same between the ranks, all of which call it and throw.
void check_ranks_agree(const dp::ProcessGroup& group, const Settings& settings);

}  // namespace tutti::job
