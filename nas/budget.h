#pragma once

#include <optional>

namespace tutti::nas {

// Hard caps on what a network may spend on one image.
struct Budget {
  // The multiply-adds of its convolutions and linear layers.
  std::optional<double> max_flops = std::nullopt;
  // The median time of a forward pass in float32 on the first device. A CPU uses one thread.
  std::optional<double> max_latency_ms = std::nullopt;

  bool is_capped() const { return max_flops || max_latency_ms; }
};

}  // namespace tutti::nas
