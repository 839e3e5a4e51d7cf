#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/internal/io/safetensors.h"

// A module's tensors by name, and the one way in which stored values get into them.
namespace tutti::io {

// The module's own parameters and then its buffers, under their plain names.
std::vector<std::pair<std::string, at::Tensor>> ordered_state_of(const torch::nn::Module& module);
NamedTensors state_of(const torch::nn::Module& module);

// Whether a conversion to `type` keeps every integer, and keeps finite numbers finite.
bool fits_in(const at::Tensor& tensor, at::ScalarType type);

// Equal for two tensors that are tied: they see the same memory in the same way.
using Identity =
    std::tuple<const void*, int64_t, at::ScalarType, std::vector<int64_t>, std::vector<int64_t>>;
Identity identity_of(const at::Tensor& tensor);

// Throws std::runtime_error unless `saved`, which came from `origin`, has values for just the
// tensors of `state`. The message lists every fault. One name of a tied tensor is enough. If
// `saved` has only types and shapes, `values_of` reads the few tensors whose values matter.
void check_fit(const NamedTensors& saved, const NamedTensors& state,
               const std::filesystem::path& origin,
               const std::function<at::Tensor(const at::Tensor&)>& values_of = std::identity());

// Checks that, and then gives the tensors of `state` the values of `saved`, whose memory they may
// take over.
void restore(NamedTensors saved, const NamedTensors& state, const std::filesystem::path& origin);

}  // namespace tutti::io
