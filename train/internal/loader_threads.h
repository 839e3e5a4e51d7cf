#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "tutti/internal/base/pipeline.h"

namespace tutti::train::internal {

// A Prefetcher's threads, for the batches from `first` to just before `end`. Zero threads means a
// choice by the cores.
std::unique_ptr<base_internal::Pipeline> start_loading(
    int64_t first, int64_t end, int threads, std::function<std::shared_ptr<void>(int64_t)> make);

}  // namespace tutti::train::internal
