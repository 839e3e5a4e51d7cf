#include "tutti/benchmarks/yardstick/workloads.h"

#include <torch/utils.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/kernels/row_random.h"
#include "tutti/kernels/transducer_loss.h"
#include "tutti/nas/internal/search/searcher.h"

namespace tutti::benchmarks {
namespace {

using asr::internal::ConformerBlocks;
using torch::Tensor;

Workload conformer_step(const device::Placement& placement) {
  const auto make = [](double dropout) {
    return ConformerBlocks(
        asr::ConformerOptions{.width = 144, .layers = 4, .kernel_size = 31, .dropout = dropout});
  };
  const auto parallel =
      std::make_shared<dp::DataParallel<ConformerBlocks>>([&] { return make(0.1); }, placement);
  const auto optimizer = std::make_shared<trainer::Optimizer>(
      io::state_of(*parallel->module()), trainer::OptimizerOptions{.weight_decay = 0.01});
  const c10::Device device = placement.devices[0];
  const Tensor x = torch::randn({16, 64, 144}, device), y = torch::randn_like(x),
               lengths = torch::full({16}, 64, torch::kLong).to(device);
  const auto loss = [](ConformerBlocks& net, const Tensor& x, const Tensor& y,
                       const Tensor& lengths, const Tensor& rows, int64_t step) {
    const kernels::RowRandom random(0, step, rows);
    return dp::Loss{.sum = (net(x, lengths) - y).square().sum(), .count = y.numel()};
  };
  const auto step = [=, number = int64_t{0}]() mutable {
    optimizer->step(1e-3,
                    parallel->backward(loss, x, y, lengths, dp::host(torch::arange(16)), number++));
  };
  // Without dropout, whose masks the peer draws otherwise.
  const auto reference = [=] {
    ConformerBlocks net = make(0);
    for (const Tensor& weight : net->parameters())
      weight.data().add_(0.02 * torch::randn_like(weight));
    net->to(device);
    const Tensor input = x.clone().requires_grad_(), output = net(input, lengths);
    (output - y).square().mean().backward();
    io::NamedTensors all = io::state_of(*net);
    all.insert({{"in.x", x},
                {"in.y", y},
                {"out.values", output.detach()},
                {"out.gradient", input.grad()}});
    return all;
  };
  return {step, reference};
}

Workload supernet_step(const device::Placement& placement) {
  namespace nas = tutti::nas::internal;
  const auto searcher = std::make_shared<nas::Searcher>(
      nas::search_preset("cifar10", nas::Method::kDarts), placement);
  const auto draw = [device = placement.devices[0]] {
    return nas::Batch{torch::randn({16, 3, 32, 32}, device),
                      torch::randint(10, {16}, torch::kLong).to(device), torch::arange(16, device)};
  };
  const nas::Batch training = draw(), valid = draw();
  const auto step = [=] {
    searcher->train_logits(searcher->first_order_gradient(valid, {}));
    searcher->train_weights(training, {}, 0.025);
  };
  const auto reference = [=] {
    const Tensor logits = searcher->model()->controller->parameters()[0];
    logits.data().normal_();
    searcher->first_order_gradient(valid, {});
    const Tensor output = searcher->model()->supernet->forward(
        valid.images, searcher->model()->controller->forward());
    io::NamedTensors all = io::state_of(*searcher->model()->supernet);
    all.insert({{"in.logits", logits.detach()},
                {"in.images", valid.images},
                {"in.labels", valid.labels},
                {"out.values", output.detach()},
                {"out.gradient", logits.grad()}});
    return all;
  };
  return {step, reference};
}

Workload transducer_loss(c10::Device device) {
  const Tensor logits = torch::randn({8, 200, 41, 256}, device).requires_grad_();
  const Tensor targets = torch::randint(255, {8, 40}, torch::kInt).to(device);
  const Tensor frames = torch::full({8}, 200, targets.options()),
               labels = torch::full({8}, 40, targets.options());
  const auto run = [=] {
    logits.mutable_grad().reset();
    const Tensor losses = kernels::transducer_loss(logits, targets, frames, labels, /*blank=*/255);
    losses.sum().backward();
    return losses.detach();
  };
  const auto reference = [=] {
    const Tensor losses = run();
    return io::NamedTensors{{"in.logits", logits.detach()},
                            {"in.targets", targets},
                            {"out.values", losses},
                            {"out.gradient", logits.grad()}};
  };
  return {run, reference};
}

Workload mel(c10::Device device) {
  const Tensor waves = torch::rand({32, 160'000}, device) - 0.5;
  const auto layer = audio::MelSpectrogram(audio::MelOptions{16000, 400, 160, 64}).ptr();
  layer->to(device);
  const auto run = [=] { return layer->forward(waves); };
  return {run, [=] { return io::NamedTensors{{"in.waves", waves}, {"out.values", run()}}; }};
}

}  // namespace

Workload make_workload(std::string_view key, const device::Placement& placement) {
  torch::manual_seed(0);
  if (key == "conformer_step") return conformer_step(placement);
  if (key == "supernet_step") return supernet_step(placement);
  if (key == "transducer_loss") return transducer_loss(placement.devices[0]);
  if (key == "mel") return mel(placement.devices[0]);
  throw std::invalid_argument("there is no workload '" + std::string(key) + "'");
}

}  // namespace tutti::benchmarks
