#pragma once

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <functional>
#include <utility>
#include <vector>

// Pieces of the training loops that users write.
namespace tutti::testing {

// An activation checkpoint as users write it: it runs the block again in backward, with the default
// generator restored.
struct HandCheckpoint : torch::autograd::Function<HandCheckpoint> {
  using Block = std::function<at::Tensor(const at::Tensor&)>;
  struct Saved : torch::CustomClassHolder {
    Block block;
    at::Tensor random;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* context, const Block& block,
                            const at::Tensor& x) {
    auto saved = c10::make_intrusive<Saved>();
    saved->block = block;
    saved->random = at::globalContext().defaultGenerator(x.device()).get_state();
    context->saved_data["block"] = c10::IValue::make_capsule(saved);
    context->save_for_backward({x});
    return block(x);
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    const auto& saved = static_cast<Saved&>(*context->saved_data["block"].toCapsule());
    const auto x = context->get_saved_variables()[0].detach().requires_grad_();
    const at::AutoGradMode enable(true);
    auto generator = at::globalContext().defaultGenerator(x.device());
    const auto now = generator.get_state();
    generator.set_state(saved.random);
    const auto y = saved.block(x);
    generator.set_state(now);
    y.backward(gradients[0]);
    return {at::Tensor(), x.grad()};
  }
};

// The squared gradient of `critic` at a leaf that is made here, for each row.
template <class Critic>
at::Tensor gradient_penalty(const Critic& critic, const at::Tensor& x) {
  const auto point = x.detach().requires_grad_();
  return torch::autograd::grad({critic(point).sin().sum()}, {point}, {}, /*retain_graph=*/true,
                               /*create_graph=*/true)[0]
      .square()
      .sum(1);
}

class Autocast {
 public:
  Autocast(c10::DeviceType type, at::ScalarType dtype)
      : type_(type), before_(at::autocast::get_autocast_dtype(type)) {
    at::autocast::set_autocast_dtype(type, dtype);
    at::autocast::set_autocast_enabled(type, true);
  }
  Autocast(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(type_, false);
    at::autocast::set_autocast_dtype(type_, before_);
    at::autocast::clear_cache();
  }

 private:
  c10::DeviceType type_;
  at::ScalarType before_;
};

}  // namespace tutti::testing
