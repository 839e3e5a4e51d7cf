#pragma once

#include <filesystem>

#include "tutti/train/json.h"

namespace tutti::train {

// Appends `record` as one line to metrics.jsonl in `folder`. Numbers that are not finite become
// null. Throws std::runtime_error if the line cannot be written.
void append_metrics(const std::filesystem::path& folder, const Json& record);

}  // namespace tutti::train
