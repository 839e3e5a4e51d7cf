#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/nas/internal/data/image_set.h"

// What read_images chooses from. Everything here throws std::runtime_error with the path and the
// cause.
namespace tutti::nas::internal {

struct Source {
  bool has_test = false;
  std::function<ImageSet(Part)> read;
  // About the training set.
  std::vector<std::string> warnings = {};
};

// Nothing if the folder is not of that kind.
std::optional<Source> find_idx(const std::filesystem::path& folder);
std::optional<Source> find_cifar(const std::filesystem::path& folder);
std::optional<Source> find_class_folders(const std::filesystem::path& folder, int64_t size);

ImageSet generate_shapes(Part part);

// In order, without hidden ones and what archivers leave behind.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

// Adds the files in a folder and below it, in order: those with a picture's name, and the others.
void collect_pictures(const std::filesystem::path& folder,
                      std::vector<std::filesystem::path>& pictures,
                      std::vector<std::filesystem::path>& stray, int depth = 0);

// The bytes of uint8 values of that shape. A double, since a damaged header may overflow an
// integer.
double byte_count(at::IntArrayRef shape);

// uint8 of that shape. Refuses more than 16 GiB, in the name of `origin`.
at::Tensor allocate_pixels(at::IntArrayRef shape, const std::filesystem::path& origin);

// "0", "1", ...
std::vector<std::string> numbered_classes(int64_t count);

}  // namespace tutti::nas::internal
