#include "tutti/nas/internal/search/screening.h"

#include <ATen/Functions.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "tutti/nas/internal/model/operation.h"

namespace tutti::nas::internal {
namespace {

constexpr std::array<std::string_view, 7> kProducts = {
    "aten::convolution", "aten::linear", "aten::addmm", "aten::matmul",
    "aten::mm",          "aten::bmm",    kFusedLayer};

// While one lives, it adds up what this thread's products read. LibTorch's modules have no hooks,
// so it listens as a profiler does.
class Listener {
 public:
  Listener()
      : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(on_call, on_return)
                                               .needsInputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {
    current() = this;
  }
  ~Listener() {
    current() = nullptr;
    at::removeCallback(handle_);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  double breadth() const { return breadth_; }

 private:
  static Listener*& current() {
    thread_local Listener* listener = nullptr;
    return listener;
  }

  static std::unique_ptr<at::ObserverContext> on_call(const at::RecordFunction& call) {
    const std::string_view name = call.name();
    // One product calls others, for the same values.
    if (current() == nullptr || current()->open_call_ != nullptr ||
        std::ranges::count(kProducts, name) == 0)
      return nullptr;
    current()->open_call_ = &call;
    current()->breadth_ +=
        std::sqrt(call.inputs()[name == "aten::addmm" ? 1 : 0].toTensor().numel());
    return nullptr;
  }

  static void on_return(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    if (current() != nullptr && current()->open_call_ == &call) current()->open_call_ = nullptr;
  }

  double breadth_ = 0;
  const at::RecordFunction* open_call_ = nullptr;
  at::CallbackHandle handle_;
};

// In ascending order, so that the same layers in another order tie exactly.
double sum_of(std::vector<double> terms) {
  std::ranges::sort(terms);
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

}  // namespace

double breadth_of(const Layer& layer) {
  if (!layer.make) throw std::invalid_argument("the layer '" + layer.name + "' has no `make`");
  const c10::AutoGradMode no_grad(false);
  torch::nn::Sequential module = layer.make();
  if (module->is_empty()) return 0;
  module->eval();
  const at::Tensor input = at::zeros(layer.input).unsqueeze(0);
  const Listener listener;
  try {
    module->forward(input);
  } catch (const c10::Error& error) {
    throw std::invalid_argument(c10::str("the layer '", layer.name, "' fails on its `input`, ",
                                         input.sizes(), ": ", error.what_without_backtrace()));
  }
  return listener.breadth();
}

std::vector<double> screen(const Space& space, const std::vector<Choices>& candidates) {
  std::map<std::tuple<std::string, int64_t, std::vector<int64_t>>, double> known;
  std::vector<double> scores;
  for (const Choices& choices : candidates) {
    std::vector<double> breadths = {1}, logarithms;
    for (const Layer& layer : space.layers(choices)) {
      if (layer.multiply_adds <= 0) continue;
      const auto [place, is_new] =
          known.try_emplace({layer.name, layer.multiply_adds, layer.input});
      if (is_new) place->second = breadth_of(layer);
      breadths.push_back(place->second);
      logarithms.push_back(std::log(layer.multiply_adds));
    }
    scores.push_back(std::log(sum_of(breadths)) +
                     sum_of(logarithms) / std::max<double>(std::ssize(logarithms), 1));
  }
  return scores;
}

std::vector<double> ranks_of(const std::vector<double>& scores) {
  std::vector<double> sorted = scores, ranks;
  std::ranges::sort(sorted);
  for (const double score : scores) {
    const auto equal = std::ranges::equal_range(sorted, score);
    ranks.push_back(static_cast<double>(2 * (equal.begin() - sorted.begin()) + std::ssize(equal)) /
                    (2 * static_cast<double>(scores.size())));
  }
  return ranks;
}

}  // namespace tutti::nas::internal
