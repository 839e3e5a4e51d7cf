#include "tutti/benchmarks/stock/models.h"

#include <torch/torch.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/benchmarks/stock/networks.h"

namespace stock_models {
namespace {

enum class Labels : uint8_t { kClass, kLikeInputs, kNumber, kTokens };

struct Size {
  int64_t width;
  std::vector<int64_t> inputs;
};

struct Family {
  std::string_view name;
  nn::Sequential (*make)(int64_t width);
  std::array<Size, 3> sizes;
  Labels labels = Labels::kClass;
};

// No kernel is tuned on the large sizes.
std::vector<Family> families() {
  using enum Labels;
  return {
      {"resnet", resnet, {{{20, {10, 3, 28, 28}}, {32, {32, 3, 32, 32}}, {64, {12, 3, 56, 56}}}}},
      {"inverted_residuals",
       inverted_residuals,
       {{{12, {10, 3, 28, 28}}, {24, {32, 3, 32, 32}}, {32, {12, 3, 56, 56}}}}},
      {"transformer",
       transformer,
       {{{72, {10, 25, 72}}, {192, {16, 64, 192}}, {384, {4, 256, 384}}}}},
      {"lstm", lstm, {{{100, {10, 35, 100}}, {256, {32, 48, 256}}, {512, {24, 50, 512}}}}},
      {"mlp", mlp, {{{300, {50, 300}}, {1024, {256, 1024}}, {2048, {128, 2048}}}}},
      {"lenet", lenet, {{{6, {16, 1, 28, 28}}, {16, {64, 1, 28, 28}}, {40, {150, 1, 28, 28}}}}},
      {"unet",
       unet,
       {{{8, {2, 3, 32, 32}}, {16, {4, 3, 64, 64}}, {36, {6, 3, 88, 72}}}},
       kLikeInputs},
      {"convnext",
       convnext,
       {{{24, {4, 3, 32, 32}}, {64, {16, 3, 64, 64}}, {96, {6, 3, 160, 160}}}}},
      {"dilated",
       dilated,
       {{{16, {4, 1, 256}}, {48, {8, 1, 1024}}, {100, {6, 1, 3000}}}},
       kLikeInputs},
      {"pinn", pinn, {{{20, {256, 2}}, {64, {2048, 2}}, {150, {5000, 2}}}}, kNumber},
      {"gru", gru, {{{32, {4, 20, 32}}, {128, {32, 48, 128}}, {300, {22, 70, 300}}}}},
      {"volumes",
       volumes,
       {{{8, {2, 1, 16, 16, 16}}, {16, {4, 1, 24, 24, 24}}, {28, {2, 1, 36, 44, 40}}}}},
      {"decoder", decoder, {{{48, {4, 32}}, {128, {8, 96}}, {320, {4, 300}}}}, kTokens},
      {"policy",
       policy,
       {{{32, {16, kObservations}}, {64, {64, kObservations}}, {200, {1000, kObservations}}}}},
      {"autoencoder",
       autoencoder,
       {{{12, {8, 3, 32, 32}}, {32, {16, 3, 64, 64}}, {72, {10, 3, 96, 80}}}},
       kLikeInputs}};
}

}  // namespace

Task make_task(std::string_view family, std::string_view size) {
  constexpr std::array<std::string_view, 3> kSizes{"small", "medium", "large"};
  const auto all = families();
  const auto found = std::ranges::find(all, family, &Family::name);
  const size_t index = std::ranges::find(kSizes, size) - kSizes.begin();
  if (found == all.end() || index == kSizes.size())
    throw std::invalid_argument(c10::str("there is no model '", family, "' of size '", size, "'"));
  const auto& [width, shape] = found->sizes.at(index);
  const auto make = [maker = found->make, width] { return maker(width); };
  torch::manual_seed(0);
  if (found->labels == Labels::kTokens) {
    return {make, torch::randint(vocabulary(width), shape, torch::kLong),
            torch::randint(vocabulary(width), shape, torch::kLong)};
  }
  const Tensor inputs = torch::randn(shape);
  if (found->labels == Labels::kLikeInputs) return {make, inputs, torch::rand(shape)};
  if (found->labels == Labels::kNumber) return {make, inputs, torch::rand({shape[0], 1})};
  return {make, inputs, torch::randint(kClasses, {shape[0]}, torch::kLong)};
}

Tensor loss_of(const Tensor& outputs, const Tensor& labels) {
  if (labels.is_floating_point()) return torch::mse_loss(outputs, labels);
  return torch::cross_entropy_loss(outputs.flatten(0, -2), labels.flatten());
}

void serve(const nn::Module& net, const std::function<void()>& step) {
  int64_t parameters = 0;
  for (const Tensor& weight : net.parameters()) parameters += weight.numel();
  std::cout << parameters << '\n' << std::flush;
  for (int steps = 0; std::cin >> steps;) {
    for (int i = 0; i < steps; ++i) step();
    std::cout << steps << '\n' << std::flush;
  }
}

}  // namespace stock_models
