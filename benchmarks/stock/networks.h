#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <cstdint>

// Ordinary networks, built of torch::nn layers only. models.cc gives them their sizes and data.
namespace stock_models {

namespace nn = torch::nn;
using torch::Tensor;

inline constexpr int64_t kClasses = 10;
inline constexpr int64_t kObservations = 17;
constexpr int64_t vocabulary(int64_t width) { return 64 * width + 1; }

// [B, 3, H, W] -> [B, kClasses]
nn::Sequential resnet(int64_t width);
nn::Sequential inverted_residuals(int64_t width);
nn::Sequential convnext(int64_t width);
// [B, 1, 28, 28] -> [B, kClasses]
nn::Sequential lenet(int64_t width);
// [B, 1, D, H, W] -> [B, kClasses]
nn::Sequential volumes(int64_t width);
// [B, 3, H, W] -> the same
nn::Sequential unet(int64_t width);
nn::Sequential autoencoder(int64_t width);

// [B, T, width] -> [B, kClasses]
nn::Sequential transformer(int64_t width);
nn::Sequential lstm(int64_t width);
nn::Sequential gru(int64_t width);
// [B, 1, T] -> the same
nn::Sequential dilated(int64_t width);
// Tokens [B, T] -> [B, T, vocabulary(width)]
nn::Sequential decoder(int64_t width);

// [B, kObservations] -> [B, kClasses]
nn::Sequential policy(int64_t width);
// [B, width] -> [B, kClasses]
nn::Sequential mlp(int64_t width);
// [B, 2] -> [B, 1], with second derivatives in its inputs.
nn::Sequential pinn(int64_t width);

}  // namespace stock_models
