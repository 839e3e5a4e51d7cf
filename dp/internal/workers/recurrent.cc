#include "tutti/dp/internal/workers/recurrent.h"

#include <ATen/Functions.h>
#include <c10/util/Exception.h>

#include <utility>
#include <vector>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/tape.h"

namespace tutti::dp::internal {
namespace {

// cuDNN copies a layer's weights out of the stack's buffer, and would tell the user at every call
// to flatten them.
class NoFlatteningAdvice final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (!warning.msg().starts_with("RNN module weights are not part of")) outer_->process(warning);
  }

 private:
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// One layer's part of a state. An LSTM has a list of two states.
c10::IValue state_of_layer(const c10::IValue& state, int64_t layer, int64_t layers) {
  const auto part = [&](const at::Tensor& all) { return all.tensor_split(layers)[layer]; };
  if (state.isTensor()) return part(state.toTensor());
  std::vector<at::Tensor> parts;
  for (const auto& each : state.toTensorVector()) parts.push_back(part(each));
  return parts;
}

// A lone replica equals the unwrapped model, and so keeps cuDNN's own dropout.
bool draws_as_unwrapped() {
  const ReplicaContext* context = ReplicaContext::current();
  return context && !context->random && !Tape::current();
}

}  // namespace

void run_recurrent(const c10::FunctionSchema& schema, torch::jit::Stack& stack,
                   const std::function<void(torch::jit::Stack&)>& kernel) {
  const size_t count = schema.arguments().size();
  const auto named = [&](torch::jit::Stack& values, const char* name) -> c10::IValue& {
    return torch::jit::peek(values, schema.argumentIndexWithName(name).value(), count);
  };
  const double dropout = named(stack, "dropout").toDouble();
  const int64_t layers = named(stack, "num_layers").toInt();
  const auto weights = named(stack, "params").toTensorVector();
  at::Tensor input = torch::jit::peek(stack, 0, count).toTensor();
  // The kernel names what is wrong with a malformed stack.
  const bool malformed = layers < 1 || std::ssize(weights) % layers != 0;
  if (dropout == 0 || !named(stack, "train").toBool() || input.is_cpu() || malformed ||
      draws_as_unwrapped()) {
    return kernel(stack);
  }

  auto arguments = torch::jit::pop(stack, count);
  const int64_t each = std::ssize(weights) / layers;
  const NoFlatteningAdvice quiet;
  std::vector<std::vector<at::Tensor>> states(schema.returns().size() - 1);
  for (int64_t layer = 0; layer < layers; ++layer) {
    auto call = arguments;
    call[0] = layer == 0 ? input : at::dropout(input, dropout, /*train=*/true);
    named(call, "hx") = state_of_layer(named(arguments, "hx"), layer, layers);
    named(call, "params") = at::TensorList(weights).slice(layer * each, each);
    named(call, "num_layers") = 1;
    named(call, "dropout") = 0.0;
    kernel(call);
    input = call[0].toTensor();
    for (size_t i = 0; i < states.size(); ++i) states[i].push_back(call[i + 1].toTensor());
  }
  stack.emplace_back(std::move(input));
  for (const auto& state : states) stack.emplace_back(at::cat(state));
}

}  // namespace tutti::dp::internal
