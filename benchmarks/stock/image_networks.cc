#include <torch/torch.h>

#include <utility>

#include "tutti/benchmarks/stock/networks.h"

namespace stock_models {
namespace {

void add_conv(nn::Sequential& net, int64_t in, int64_t out, int64_t size, int64_t stride = 1,
              int64_t groups = 1) {
  net->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, size)
                                .stride(stride)
                                .padding(size / 2)
                                .groups(groups)
                                .bias(false)));
  net->push_back(nn::BatchNorm2d(out));
}

struct Residual : nn::Module {
  Residual(nn::Sequential main, nn::Sequential side)
      : body(register_module("body", std::move(main))),
        shortcut(register_module("shortcut", std::move(side))) {}
  Tensor forward(const Tensor& x) {
    return body->forward(x) + (shortcut->is_empty() ? x : shortcut->forward(x));
  }

  nn::Sequential body, shortcut;
};

void add_image_head(nn::Sequential& net, int64_t channels) {
  net->push_back(nn::AdaptiveAvgPool2d(1));
  net->push_back(nn::Flatten());
  net->push_back(nn::Linear(channels, kClasses));
}

nn::Sequential normalised_pair(int64_t in, int64_t out) {
  nn::Sequential pair;
  for (const int64_t channels : {in, out}) {
    pair->push_back(nn::Conv2d(nn::Conv2dOptions(channels, out, 3).padding(1)));
    pair->push_back(nn::GroupNorm(4, out));
    pair->push_back(nn::SiLU());
  }
  return pair;
}

// One level of a U-Net, around those below it, which double the channels.
struct Level : nn::Module {
  Level(int64_t in, int64_t width, nn::Sequential lower)
      : down(register_module("down", normalised_pair(in, width))),
        below(register_module("below", std::move(lower))),
        up(register_module("up", normalised_pair(3 * width, width))) {}
  Tensor forward(const Tensor& x) {
    const Tensor skip = down->forward(x);
    const Tensor coarse = below->forward(torch::max_pool2d(skip, 2));
    return up->forward(
        torch::cat({skip, torch::upsample_nearest2d(coarse, skip.sizes().slice(2))}, 1));
  }

  nn::Sequential down, below, up;
};

struct ConvNextBlock : nn::Module {
  explicit ConvNextBlock(int64_t width)
      : filter(register_module(
            "filter", nn::Conv2d(nn::Conv2dOptions(width, width, 7).padding(3).groups(width)))),
        mix(register_module("mix", nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({width})),
                                                  nn::Linear(width, 4 * width), nn::GELU(),
                                                  nn::Linear(4 * width, width)))),
        gain(register_parameter("gain", torch::full({width}, 0.1))) {}
  Tensor forward(const Tensor& x) {
    return x + (gain * mix->forward(filter(x).permute({0, 2, 3, 1}))).permute({0, 3, 1, 2});
  }

  nn::Conv2d filter;
  nn::Sequential mix;
  Tensor gain;
};

}  // namespace

nn::Sequential resnet(int64_t width) {
  nn::Sequential net;
  add_conv(net, 3, width, 3);
  net->push_back(nn::ReLU());
  for (const int64_t stride : {1, 2, 2, 1}) {
    nn::Sequential body, shortcut;
    add_conv(body, width, width * stride, 3, stride);
    body->push_back(nn::ReLU());
    add_conv(body, width * stride, width * stride, 3);
    if (stride > 1) add_conv(shortcut, width, width * stride, 1, stride);
    net->push_back(Residual(body, shortcut));
    net->push_back(nn::ReLU());
    width *= stride;
  }
  add_image_head(net, width);
  return net;
}

nn::Sequential inverted_residuals(int64_t width) {
  nn::Sequential net;
  add_conv(net, 3, width, 3);
  net->push_back(nn::ReLU6());
  for (const int64_t stride : {1, 2, 1, 2, 1}) {
    nn::Sequential body;
    add_conv(body, width, 4 * width, 1);
    body->push_back(nn::ReLU6());
    add_conv(body, 4 * width, 4 * width, 3, stride, 4 * width);
    body->push_back(nn::ReLU6());
    add_conv(body, 4 * width, width * stride, 1);
    if (stride == 1) {
      net->push_back(Residual(body, nn::Sequential()));
    } else {
      net->extend(*body);
    }
    width *= stride;
  }
  add_image_head(net, width);
  return net;
}

nn::Sequential lenet(int64_t width) {
  return nn::Sequential(nn::Conv2d(1, width, 5), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Conv2d(width, 2 * width, 5), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Flatten(), nn::Linear(2 * width * 4 * 4, 8 * width), nn::ReLU(),
                        nn::Linear(8 * width, kClasses));
}

nn::Sequential unet(int64_t width) {
  nn::Sequential lower(Level(width, 2 * width, normalised_pair(2 * width, 4 * width)));
  return nn::Sequential(Level(3, width, std::move(lower)), nn::Conv2d(width, 3, 1));
}

nn::Sequential convnext(int64_t width) {
  nn::Sequential net(nn::Conv2d(nn::Conv2dOptions(3, width, 4).stride(4)), ConvNextBlock(width),
                     ConvNextBlock(width),
                     nn::Conv2d(nn::Conv2dOptions(width, 2 * width, 2).stride(2)),
                     ConvNextBlock(2 * width), ConvNextBlock(2 * width));
  add_image_head(net, 2 * width);
  return net;
}

nn::Sequential volumes(int64_t width) {
  nn::Sequential net;
  const auto add = [&](int64_t in, int64_t out, int64_t stride) {
    net->push_back(nn::Conv3d(nn::Conv3dOptions(in, out, 3).stride(stride).padding(1)));
    net->push_back(nn::InstanceNorm3d(nn::InstanceNorm3dOptions(out).affine(true)));
    net->push_back(nn::LeakyReLU());
  };
  add(1, width, 1);
  add(width, width, 1);
  add(width, 2 * width, 2);
  add(2 * width, 2 * width, 1);
  net->extend(
      *nn::Sequential(nn::AdaptiveAvgPool3d(1), nn::Flatten(), nn::Linear(2 * width, kClasses)));
  return net;
}

nn::Sequential autoencoder(int64_t width) {
  const auto down = [](int64_t in, int64_t out) {
    return nn::Conv2d(nn::Conv2dOptions(in, out, 4).stride(2).padding(1));
  };
  const auto up = [](int64_t in, int64_t out) {
    return nn::ConvTranspose2d(nn::ConvTranspose2dOptions(in, out, 4).stride(2).padding(1));
  };
  return nn::Sequential(down(3, width), nn::LeakyReLU(), down(width, 2 * width), nn::LeakyReLU(),
                        down(2 * width, 4 * width), nn::LeakyReLU(), up(4 * width, 2 * width),
                        nn::ReLU(), up(2 * width, width), nn::ReLU(), up(width, 3), nn::Sigmoid());
}

}  // namespace stock_models
