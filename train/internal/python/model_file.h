#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "tutti/train/internal/python/graph.h"
#include "tutti/train/internal/python/stored_tensors.h"

namespace tutti::train::internal {

// A file of either kind, which is read once however many models are made from it. What its
// functions throw is a std::runtime_error that starts with the path.
class ModelFile {
 public:
  // The same object while a model holds it and the file is unchanged.
  static std::shared_ptr<ModelFile> open(const std::filesystem::path& path);
  explicit ModelFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Graph& graph() const { return *graph_; }

  // Each has its own memory on the CPU.
  std::vector<at::Tensor> copy_weights();
  // Frees what they are copied from, which is then read again if it is needed.
  void forget_weights();

 private:
  std::filesystem::path path_;
  std::unique_ptr<Graph> graph_;
  bool is_script_ = false;
  std::vector<StoredTensor> stored_;
  std::mutex mutex_;
  std::vector<at::Tensor> weights_;
};

}  // namespace tutti::train::internal
