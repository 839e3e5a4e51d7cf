#pragma once

#include <cstdint>
#include <filesystem>

#include "tutti/internal/io/safetensors.h"

// Weights in one safetensors file, or in a folder as Hugging Face lays it out: model.safetensors,
// or numbered files and an index that says which holds each tensor. Both functions throw
// std::runtime_error with the path and the cause.
namespace tutti::train::internal {

// `path` is a file, an index or a folder.
io::NamedTensors read_weight_files(const std::filesystem::path& path);

// `path` is a folder, unless it ends in ".safetensors".
void write_weight_files(const std::filesystem::path& path, const io::NamedTensors& tensors,
                        int64_t max_file_bytes);

}  // namespace tutti::train::internal
