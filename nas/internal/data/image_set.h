#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tutti/nas/internal/data/levels.h"

// A labelled set of images, held in memory as bytes. One function reads every supported layout into
// it.
namespace tutti::nas::internal {

struct ImageSet {
  at::Tensor pixels;  // uint8 [N, H, W, C]
  at::Tensor labels;  // int64 [N]
  std::vector<std::string> classes;
  // What its 16-bit pictures were stretched by.
  std::optional<Levels> levels = std::nullopt;

  int64_t size() const { return labels.size(0); }
  // As in "10 classes (cat, dog, ...)", so that a misread folder shows in the log.
  std::string describe_classes() const;
  ImageSet select(const std::vector<int64_t>& items) const;
  ImageSet slice(int64_t begin, int64_t end) const;
};

enum class Part { kTrain, kTest };

// One part of a data set; the other's files are not opened. `path` is a folder with IDX files,
// CIFAR's binary files or class folders, or one of those files; if it is empty, shapes are
// generated. Without files for testing, every tenth image of a class is the test set. The pictures
// of class folders are scaled to `size` squared. Throws std::runtime_error with the path and the
// cause.
ImageSet read_images(const std::filesystem::path& path, Part part, int64_t size);

// The start of the log's line about the images of that path.
const char* introduce_images(const std::filesystem::path& path);

}  // namespace tutti::nas::internal
