#pragma once

#include <torch/serialize/archive.h>

#include <map>
#include <string>

// The file format of a ShardedOptimizer. It says nothing of replicas or ranks. Version 1 has the
// keys "format" and "version", and four lists with one item for each parameter: "names", "shapes",
// "groups" and "states". Later releases must keep reading it.
namespace tutti::dp::internal {

struct SavedParameter {
  // The type and sizes, as in "Float[3, 4]".
  std::string shape;
  // The index of its group in the factory's optimizer.
  int64_t group = 0;
  // The archive of an optimizer that has only this parameter, as bytes on the CPU. It is empty if
  // the factory left the parameter out.
  at::Tensor state;
};

// By the parameters' names.
using SavedState = std::map<std::string, SavedParameter>;

void write_state(const SavedState& state, torch::serialize::OutputArchive& archive);

// Throws std::invalid_argument for another format, a newer version or a damaged archive.
SavedState read_state(torch::serialize::InputArchive& archive);

// Throws std::invalid_argument, with the reason why an archive cannot be loaded.
[[noreturn]] void refuse_archive(const std::string& reason);

}  // namespace tutti::dp::internal
