#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace tutti::trainer {

// The folder that a run writes to, which no other run can have meanwhile. Everything here throws
// std::runtime_error with the path and the cause.
class OutputFolder {
 public:
  static constexpr const char* kLogFile = "train.log";

  // Throws unless `folder` is absent or empty or, with `resume`, belongs to a run that can continue
  // or that had saved nothing. Changes nothing.
  static void check(const std::filesystem::path& folder, bool resume);

  // Creates runs/<name>-<date>-<time>, with a suffix if that exists, and returns it. runs/ is in
  // the workspace under `bazel run`, and otherwise in the working directory.
  static std::filesystem::path create_fresh(std::string_view name);

  // Checks, creates and locks the folder.
  OutputFolder(const std::filesystem::path& folder, bool resume);

 private:
  std::shared_ptr<const void> lock_;
};

}  // namespace tutti::trainer
