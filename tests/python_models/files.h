#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

namespace tutti::testing {

// One of the files that write_testdata.py makes.
inline std::filesystem::path sample(const std::string& name) {
  return "tests/python_models/testdata/" + name;
}

inline std::filesystem::path scratch(const std::string& name) {
  return std::filesystem::path(::testing::TempDir()) / name;
}

}  // namespace tutti::testing
