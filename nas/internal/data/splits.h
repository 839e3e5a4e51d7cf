#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

// Tells whether the subfolders of a set of pictures are its classes, or its parts for training and
// for testing. A class may be named "train" or "strength_training" too, and have subfolders.
namespace tutti::nas::internal {

struct Splits {
  // The folder of the class folders, which may be the set's own.
  std::filesystem::path train;
  // Empty if there is none with labels.
  std::filesystem::path test = {};
  // The other folders that hold pictures, and pictures beside them.
  std::vector<std::filesystem::path> left_out = {};
};

using ClassNames = std::set<std::string>;

// `classes_in` gives the classes that a folder would have as one part. Throws std::runtime_error
// where it cannot tell.
Splits find_splits(const std::filesystem::path& folder,
                   const std::function<ClassNames(const std::filesystem::path&)>& classes_in);

bool has_picture_name(const std::filesystem::path& file);

}  // namespace tutti::nas::internal
