#pragma once

#include <torch/torch.h>

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

// The one model of the corpus, and the rows that it takes.
namespace tutti::corpus {

using torch::Tensor;

inline constexpr int64_t kFeatures = 6;
inline constexpr int64_t kWidth = 16;
inline constexpr int64_t kClasses = 4;
inline constexpr int64_t kExperts = 3;
inline constexpr int64_t kCodes = 5;
inline constexpr int64_t kWords = 11;
inline constexpr int64_t kTime = 10;

struct Batch {
  Tensor x;        // [rows, kFeatures]
  Tensor y;        // [rows, kClasses]
  Tensor label;    // [rows], below kClasses
  Tensor weight;   // [rows], positive
  Tensor frames;   // [rows, kTime, kFeatures]
  Tensor tokens;   // [rows, kTime], below kWords
  Tensor lengths;  // [rows], from 1 to kTime
};

struct NetImpl;
using LayersFn = std::function<Tensor(NetImpl&, const Tensor&)>;

struct Parts {
  double dropout = 0;
  bool batch_norm = false;
  bool recurrent = false;
  // What forward() computes, if not logits().
  LayersFn layers{};
};

struct NetImpl : torch::nn::Module {
  NetImpl(const Parts& parts, at::ScalarType type);

  // [..., kFeatures] -> [..., kWidth]. With BatchNorm there is one leading axis.
  Tensor hidden(const Tensor& x);
  // [..., kFeatures] -> [..., kClasses]
  Tensor logits(const Tensor& x) { return head(hidden(x)); }
  Tensor forward(const Tensor& x) { return layers ? layers(*this, x) : logits(x); }

  // [rows, kWidth] -> the same. `rows_of` picks an expert's rows by the gate's shares.
  Tensor through_experts(const Tensor& h, Tensor (*rows_of)(const Tensor& shares, int64_t expert));
  // [rows, kWidth] -> [rows]
  Tensor nearest_code(const Tensor& h) const;

  LayersFn layers;
  torch::nn::Linear body{nullptr}, head{nullptr}, gate{nullptr}, decoder{nullptr};
  std::vector<torch::nn::Linear> experts;
  torch::nn::Embedding embedding{nullptr};
  torch::nn::LeakyReLU activation{nullptr};
  torch::nn::Dropout dropout{nullptr};
  torch::nn::BatchNorm1d norm{nullptr};
  torch::nn::GRU gru{nullptr};

  // Buffers.
  Tensor centre;     // [kWidth]
  Tensor direction;  // [kWidth]
  Tensor codes;      // [kCodes, kWidth]
  Tensor usage;      // [kCodes]

  // Plain members.
  double temperature = 1;
  int64_t depth = 1;
  bool reconstructs = false;
  int64_t calls = 0;
  Tensor positions;
  at::Generator generator;
  std::mt19937 engine;
};
TORCH_MODULE(Net);

}  // namespace tutti::corpus
