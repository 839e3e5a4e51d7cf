#include "tutti/nas/internal/search/screening.h"

#include <ATen/Functions.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/utils.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/base/thread_budget.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/nas/internal/model/operation.h"
#include "tutti/nas/internal/search/classification.h"

namespace tutti::nas::internal {
namespace {

// Each holds a supernet.
constexpr int kMostScreeningThreads = 16;

constexpr std::array<std::string_view, 7> kActivations = {
    "aten::relu", "aten::hardtanh", "aten::leaky_relu", "aten::hardswish",
    "aten::gelu", "aten::silu",     kFusedRelu};

// While one lives, it counts the signs in which two images agree at this thread's activation
// functions. LibTorch's modules have no hooks, so it listens as a profiler does.
class SignCounter {
 public:
  explicit SignCounter(const at::Tensor& images)
      : images_(images.size(0)),
        device_(images.device()),
        handle_(
            at::addThreadLocalCallback(at::RecordFunctionCallback(on_call).needsInputs(true).scopes(
                {at::RecordScope::FUNCTION}))) {
    current() = this;
  }
  ~SignCounter() {
    current() = nullptr;
    at::removeCallback(handle_);
  }
  SignCounter(const SignCounter&) = delete;
  SignCounter& operator=(const SignCounter&) = delete;

  double separation() const {
    if (agreements_.empty()) return 0;
    return (at::stack(agreements_).cpu() + at::eye(images_, at::kDouble))
        .logdet()
        .sum()
        .item<double>();
  }

 private:
  static SignCounter*& current() {
    thread_local SignCounter* counter = nullptr;
    return counter;
  }

  static std::unique_ptr<at::ObserverContext> on_call(const at::RecordFunction& call) {
    std::string_view name = call.name();
    if (name.ends_with('_')) name.remove_suffix(1);
    if (current() != nullptr && std::ranges::count(kActivations, name) > 0)
      current()->add(call.inputs()[0].toTensor());
    return nullptr;
  }

  void add(const at::Tensor& x) {
    // A simulated device calls the operator again, on the CPU.
    if (x.device() != device_ || x.dim() < 2 || x.size(0) != images_) return;
    const c10::AutoGradMode no_grad(false);
    const at::RecordFunctionGuard unheard(false);
    // An exact zero counts as half an agreement.
    const at::Tensor signs = x.sign().flatten(1);
    agreements_.push_back((signs.mm(signs.t()).to(at::kDouble) + signs.size(1)) / 2);
  }

  int64_t images_;
  c10::Device device_;
  std::vector<at::Tensor> agreements_;
  at::CallbackHandle handle_;
};

double finite_or_worst(double value) { return std::isfinite(value) ? value : -DBL_MAX; }

// One for each thread that scores.
std::vector<c10::Device> screening_devices(const std::vector<c10::Device>& devices, size_t count) {
  std::vector<c10::Device> workers = devices;
  if (std::ranges::all_of(devices, &c10::Device::is_cpu))
    workers.assign(std::min(at::get_num_threads(), kMostScreeningThreads), c10::kCPU);
  workers.resize(std::min(workers.size(), count), c10::kCPU);
  return workers;
}

}  // namespace

Untrained score_untrained(SharedWeights& net, const Choices& choices, const at::Tensor& images,
                          const at::Tensor& labels) {
  const c10::AutoGradMode with_grad(true);
  set_dropout(net, false);
  const at::Tensor input = images.detach().requires_grad_();
  std::optional<SignCounter> signs(std::in_place, images);
  const at::Tensor logits = net.forward(input, choices);
  const double separation = signs->separation();
  signs.reset();
  const at::Tensor loss = cross_entropy_sum(logits, labels) / labels.size(0);
  const at::Tensor slope = torch::autograd::grad({loss}, {input})[0];
  return {finite_or_worst(separation), finite_or_worst(slope.norm().item<double>())};
}

std::vector<double> mean_ranks(const std::vector<Untrained>& scores) {
  std::vector<double> means(scores.size());
  for (const auto field : {&Untrained::separation, &Untrained::sensitivity}) {
    std::vector<double> sorted;
    for (const Untrained& score : scores) sorted.push_back(score.*field);
    std::ranges::sort(sorted);
    for (size_t i = 0; i < scores.size(); ++i) {
      const auto equal = std::ranges::equal_range(sorted, scores[i].*field);
      means[i] += static_cast<double>(2 * (equal.begin() - sorted.begin()) + std::ssize(equal));
    }
  }
  for (double& mean : means) mean /= 4 * static_cast<double>(scores.size());
  return means;
}

std::vector<Untrained> screen(const Space& space, const std::vector<Choices>& candidates,
                              const Batch& batch, const ScreenOptions& options) {
  const auto ranks = static_cast<size_t>(options.group.size());
  const auto rank = static_cast<size_t>(options.group.rank());
  std::vector<std::array<double, 2>> own((candidates.size() + ranks - 1 - rank) / ranks);
  job::on_every_rank(options.group, [&] {
    const std::vector<c10::Device> devices = screening_devices(options.devices, own.size());
    std::vector<std::shared_ptr<SharedWeights>> nets;
    while (nets.size() < devices.size()) {
      torch::manual_seed(options.seed);
      nets.push_back(space.supernet());
    }
    std::vector<at::Tensor> images(nets.size()), labels(nets.size());
    std::mutex mutex;
    base_internal::concurrently(own.size(), std::ssize(nets), [&](size_t i, int thread) {
      const base_internal::ThreadBudget one_thread(1);
      const c10::DeviceGuard on_device(devices[thread]);
      SharedWeights& net = *nets[thread];
      if (!images[thread].defined()) {
        net.to(devices[thread]);
        for (const at::Tensor& weight : net.parameters()) weight.set_requires_grad(false);
        labels[thread] = batch.labels.to(devices[thread]);
        images[thread] = batch.images.to(devices[thread]);
      }
      const Untrained score =
          score_untrained(net, candidates[i * ranks + rank], images[thread], labels[thread]);
      own[i] = {score.separation, score.sensitivity};
      const std::scoped_lock lock(mutex);
      if (options.on_scored) options.on_scored();
    });
  });
  std::vector<Untrained> scores(candidates.size());
  for (size_t from = 0; const std::string& text : options.group.all_gather(io::Json(own).dump())) {
    for (size_t i = from++; const io::Json& pair : io::parse_json(text)) {
      scores[i] = {pair[0].get<double>(), pair[1].get<double>()};
      i += ranks;
    }
  }
  return scores;
}

}  // namespace tutti::nas::internal
