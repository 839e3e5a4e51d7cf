// A search space of your own: three convolutions, each with a choice of kernel size.
//
// Usage: own_space OUT_FOLDER [DEVICES]

#include <torch/torch.h>

#include <iostream>

#include "tutti/nas/search.h"

namespace nas = tutti::nas;
namespace nn = torch::nn;

constexpr int64_t kSide = 12, kWidth = 8, kDepth = 3, kKernels = 3;

nas::Layer convolution(int64_t place, int64_t option) {
  const int64_t inputs = place == 0 ? 1 : kWidth, size = 2 * option + 1;
  return {.name = c10::str("conv", place, "_", size, "x", size),
          .multiply_adds = kSide * kSide * inputs * kWidth * size * size,
          .input = {inputs, kSide, kSide},
          .make = [=] {
            return nn::Sequential(
                nn::Conv2d(nn::Conv2dOptions(inputs, kWidth, size).padding(size / 2)),
                nn::BatchNorm2d(kWidth), nn::ReLU());
          }};
}

nas::Layer head() {
  return {"head", kWidth * 2, {kWidth, kSide, kSide}, [] {
            return nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(kWidth, 2));
          }};
}

// Holds every option of every place, and runs the chosen ones.
struct Supernet : nas::SharedWeights {
  Supernet() : last(register_module("head", head().make())) {
    for (int64_t i = 0; i < kDepth * kKernels; ++i) {
      const nas::Layer layer = convolution(i / kKernels, i % kKernels);
      all.push_back(register_module(layer.name, layer.make()));
    }
  }

  torch::Tensor forward(const torch::Tensor& images, const nas::Choices& choices) override {
    torch::Tensor x = images;
    for (int64_t place = 0; place < kDepth; ++place)
      x = all[place * kKernels + choices[place]]->forward(x);
    return last->forward(x);
  }

  std::vector<nn::Sequential> all;
  nn::Sequential last;
};

struct KernelSizes : nas::Space {
  std::vector<int64_t> options() const override { return {kKernels, kKernels, kKernels}; }

  std::vector<nas::Layer> layers(const nas::Choices& c) const override {
    return {convolution(0, c[0]), convolution(1, c[1]), convolution(2, c[2]), head()};
  }

  std::shared_ptr<nas::SharedWeights> supernet() const override {
    return std::make_shared<Supernet>();
  }
};

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: own_space OUT_FOLDER [DEVICES]");
  const std::string out = argv[1], devices = argc > 2 ? argv[2] : "auto";

  // Random stripes, across or down.
  torch::manual_seed(0);
  const torch::Tensor labels = torch::randint(2, {2000}, torch::kLong);
  const torch::Tensor across =
      torch::randint(256, {2000, 1, kSide, 1}, torch::kByte).expand({-1, -1, -1, kSide});
  const torch::Tensor images =
      torch::where(labels.view({-1, 1, 1, 1}) == 0, across, across.transpose(2, 3));

  const nas::Budget budget{.max_flops = 1.5e5};
  const nas::Candidate screened =
      nas::search(KernelSizes(), images, labels, {.budget = budget, .out = out + "/screened"})[0];
  std::cout << screened.genotype << " takes " << screened.multiply_adds << " multiply-adds\n";

  // The other methods train the supernet, and judge by your images.
  const nas::Candidate trained = nas::search(
      KernelSizes(), images, labels,
      {.budget = budget, .out = out + "/trained", .devices = devices, .method = "halving"})[0];
  std::cout << trained.genotype << " takes " << trained.multiply_adds << " multiply-adds and gets "
            << trained.accuracy << "% right\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
