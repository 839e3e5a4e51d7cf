#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>

// A model's weights while they are still in their file, so that a loader can convert them one at a
// time and never holds them all.
namespace tutti::asr::internal {

// Each function reads one tensor.
using LazyTensors = std::map<std::string, std::function<at::Tensor()>>;

// Hands out each tensor once. Functions throw std::runtime_error with the file. Thread-safe.
class StoredWeights {
 public:
  StoredWeights(std::filesystem::path path, LazyTensors tensors);

  // As float32.
  at::Tensor take(const std::string& name, at::IntArrayRef shape);
  // Gives `state` the tensors whose names start with `prefix`, which must be just those.
  void restore(const std::string& prefix, const std::map<std::string, at::Tensor>& state);
  void skip(const std::string& name);
  void check_all_taken() const;

 private:
  [[noreturn]] void refuse(const std::string& name, const std::string& fault) const;

  std::filesystem::path path_;
  mutable std::mutex mutex_;
  LazyTensors left_;
};

}  // namespace tutti::asr::internal
