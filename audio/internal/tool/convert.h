#pragma once

#include <cstdint>
#include <vector>

#include "tutti/audio/internal/tool/extractor.h"
#include "tutti/audio/internal/tool/jobs.h"
#include "tutti/device/policy.h"

namespace tutti::audio::tool {

// Does the jobs with one worker for each device. A job that fails is logged and the others go on.
// Returns how many failed. Throws, before any work, for impossible settings.
int64_t convert(const std::vector<Job>& jobs, const Settings& settings,
                const device::Placement& placement, bool overwrite);

}  // namespace tutti::audio::tool
