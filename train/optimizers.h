#pragma once

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <map>
#include <string>
#include <utility>

namespace tutti::train {

// One of LibTorch's optimizers, with a step that passes over memory once. Use it by the names
// below.
//
//   train::AdamW optimizer(net->parameters(), 1e-3);
//
// Constructors, options, groups, schedulers and archives are the stock class's, and so are the
// results, up to rounding. On the CPU it uses the caller's intra-op threads, and the bits do not
// depend on their number. Use it from one thread at a time.
//
// It follows Python where LibTorch does not: a tied weight that is listed twice is updated once, a
// complex number counts as two real ones, and the state follows a parameter to another device. A
// float16 or bfloat16 weight gets a copy and a state in float32, and is that copy rounded.
template <class Stock>
class Fused : public Stock {
 public:
  using Stock::Stock;

  // A sparse gradient counts as a dense one. Throws std::invalid_argument for a sparse parameter.
  at::Tensor step(torch::optim::Optimizer::LossClosure closure = nullptr) override;

  void load(torch::serialize::InputArchive& archive) override;

  // The next step changes nothing if `flag`, a 0-d tensor on any device, is not zero. The host does
  // not wait for a device to find out.
  void skip_next_step_if(at::Tensor flag) { skip_ = std::move(flag); }

  // The tensors of a parameter's state, to read or to overwrite, under Python's names: "step",
  // "exp_avg", "exp_avg_sq", "max_exp_avg_sq" or "momentum_buffer". If it has had no step yet, they
  // start as zeros. Throws std::invalid_argument if the parameter is in no group.
  std::map<std::string, at::Tensor> state_of(const at::Tensor& parameter);

 protected:
  // What skip_next_step_if() got for the next step, or undefined.
  const at::Tensor& skip_flag() const { return skip_; }

 private:
  at::Tensor skip_;
};

using AdamW = Fused<torch::optim::AdamW>;
using Adam = Fused<torch::optim::Adam>;
using SGD = Fused<torch::optim::SGD>;

extern template class Fused<torch::optim::AdamW>;
extern template class Fused<torch::optim::Adam>;
extern template class Fused<torch::optim::SGD>;

}  // namespace tutti::train
