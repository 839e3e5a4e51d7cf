#pragma once

#include <cstdint>
#include <string>

namespace tutti::asr::internal {

// What gzip's bytes hold; other bytes come back as they are. Throws std::runtime_error, without a
// path, if they are damaged or hold more than `max_bytes`.
std::string gunzipped(std::string bytes, int64_t max_bytes);

}  // namespace tutti::asr::internal
