#pragma once

#include <gtest/gtest.h>
#include <torch/nn.h>

#include <filesystem>
#include <memory>
#include <set>
#include <string>

// What the tests of weights and checkpoints share.
namespace tutti::train {

inline std::filesystem::path fresh_folder() {
  static int count = 0;
  auto folder = std::filesystem::path(::testing::TempDir()) / std::to_string(++count);
  std::filesystem::create_directories(folder);
  return folder;
}

inline std::set<std::string> files_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.insert(entry.path().filename());
  return names;
}

struct Tied : torch::nn::Module {
  Tied() {
    const torch::nn::Embedding words = register_module("words", torch::nn::Embedding(5, 3));
    register_module("mix", torch::nn::Linear(3, 2));
    register_module("norm", torch::nn::BatchNorm1d(2));
    register_module("head", std::make_shared<torch::nn::Module>())
        ->register_parameter("weight", words->weight);
  }
  at::Tensor operator[](const std::string& name) const { return named_parameters()[name]; }
};

}  // namespace tutti::train
