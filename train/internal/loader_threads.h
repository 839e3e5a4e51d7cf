#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "tutti/internal/base/pipeline.h"

namespace tutti::train::internal {

// Keeps a loader's thread from LibTorch's default generators, which it and the model would reach in
// no fixed order. While the result lives, operators that are given no generator draw from this
// seed.
std::shared_ptr<const void> draw_from(uint64_t seed);

// A Prefetcher's threads, for the batches from `first` to just before `end`. Zero threads means a
// choice by the cores.
std::unique_ptr<base_internal::Pipeline> start_loading(
    int64_t first, int64_t end, int threads, std::function<std::shared_ptr<void>(int64_t)> make);

}  // namespace tutti::train::internal
