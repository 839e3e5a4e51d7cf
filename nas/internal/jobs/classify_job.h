#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/modules/container/sequential.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/nas/internal/data/image_format.h"

namespace tutti::nas::internal {

struct Label {
  std::string name = {};
  double probability = 0;
  // If the picture could not be read: its path and the cause.
  std::string error = {};
};

// Labels picture files with a network that //nas:train wrote. Not thread-safe.
class Classifier {
 public:
  // Throws std::runtime_error with the path and the cause.
  Classifier(const std::filesystem::path& folder, const device::Placement& placement);

  // Reads a batch at a time, and reports each file in order, until `take` returns false.
  void label_all(const std::vector<std::filesystem::path>& files,
                 const std::function<bool(size_t, const Label&)>& take);

 private:
  dp::DataParallel<torch::nn::Sequential> parallel_;
  ImageFormat format_;
};

}  // namespace tutti::nas::internal
