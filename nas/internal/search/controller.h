#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstdint>

#include "tutti/nas/architecture.h"
#include "tutti/nas/supernet.h"

// The learnt side of a differentiable search. The supernet holds no architecture, and this turns
// logits into one for it.
namespace tutti::nas::internal {

// One draw for Gumbel-softmax, which all replicas and ranks share.
struct Noise {
  // [2, edges, R, ops], from LibTorch's CPU generator.
  static Noise draw(const SearchSpace& space, int64_t rollout, double temperature);

  // Undefined for a plain softmax.
  at::Tensor gumbel = {};
  double temperature = 1;
};

// The architecture's logits.
class Controller : public torch::nn::Module {
 public:
  Controller(const SearchSpace& space, bool edge_norms);

  Architecture forward(const Noise& noise = {}) const;

 private:
  SearchSpace space_;
  // The normal cell's, then the reduction cell's.
  at::Tensor op_logits_;    // [2, edges, ops]
  at::Tensor edge_logits_;  // [2, edges], or undefined.
};

// With the logits as parameters beside the weights, dp reduces both kinds of gradient over all
// ranks.
struct SearchModelImpl : torch::nn::Module {
  SearchModelImpl(const SupernetOptions& options, bool edge_norms)
      : supernet(register_module("supernet", Supernet(options))),
        controller(register_module("controller",
                                   std::make_shared<Controller>(options.space, edge_norms))) {}

  Supernet supernet;
  std::shared_ptr<Controller> controller;
};
TORCH_MODULE(SearchModel);

}  // namespace tutti::nas::internal
