#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace tutti::train::internal {

// Gives tensors other sizes in place, so that their optimizers still know them. Unless keep() is
// called, they get their old values back when this ends.
class Resizing {
 public:
  Resizing() = default;
  Resizing(const Resizing&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): set_data takes what the tensor has held.
  ~Resizing() {
    for (const auto& [tensor, values] : before_) tensor.set_data(values);
  }

  // The new values are arbitrary.
  void resize(const at::Tensor& tensor, at::IntArrayRef sizes) {
    before_.emplace_back(tensor, tensor.variable_data());
    tensor.set_data(tensor.new_empty(sizes));
  }

  // Their gradients no longer fit.
  void keep() {
    for (const auto& [tensor, values] : std::exchange(before_, {})) tensor.mutable_grad().reset();
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> before_;
};

}  // namespace tutti::train::internal
