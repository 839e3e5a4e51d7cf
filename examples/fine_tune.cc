// Fine-tunes a classifier or a language model from Python, on replicas or ranks. Run it again to
// resume.
//
//   fine_tune MODEL DATA OUT [--steps=100 ...]
//
// MODEL is an exported program or TorchScript, and trains in the mode that it was saved in. DATA is
// a safetensors file with a tensor for each of the model's inputs, by name, and "labels": a class
// for each vector of logits, or -100 for none. OUT gets checkpoints, and model.safetensors.
// docs/python_models.md has the Python side.

#include <torch/torch.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>
#include <ranges>
#include <string_view>

#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/examples/flags.h"
#include "tutti/kernels/stock.h"
#include "tutti/train/autocast.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loader.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/python_model.h"
#include "tutti/train/weights.h"

namespace dp = tutti::dp;
namespace fs = std::filesystem;
namespace train = tutti::train;
using torch::Tensor;
using Batch = std::map<std::string, Tensor>;

// Logits are [..., classes]: the model's result, its first part, or the part of that name.
dp::Loss cross_entropy(train::PythonModel& net, Batch batch) {
  const Tensor labels = batch.extract("labels").mapped().flatten();
  c10::IValue result = net->call({}, {batch.begin(), batch.end()});
  if (result.isTuple()) result = c10::IValue(result.toTupleRef().elements().at(0));
  if (result.isGenericDict()) {
    check(result.toGenericDict().contains("logits"), "the model returns no \"logits\"");
    result = result.toGenericDict().at("logits");
  }
  const Tensor logits = result.toTensor().flatten(0, -2);
  return dp::from_mean(torch::nn::functional::cross_entropy(logits, labels),
                       dp::class_count(labels));
}

// Tells one set of tensors from another.
std::string checksum(const auto& tensors) {
  size_t sum = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor values = tensor.cpu().contiguous();
    const std::string_view bytes(static_cast<const char*>(values.const_data_ptr()),
                                 values.nbytes());
    sum = 31 * sum + std::hash<std::string_view>()(bytes);
  }
  return "checksum " + std::to_string(sum);
}

void fine_tune(const fs::path& model, const fs::path& file, const fs::path& out,
               const Json& flags) {
  const Batch data = train::load_tensors(file);
  check(data.contains("labels") && data.at("labels").dim() > 0 && data.at("labels").numel() > 0,
        file.string(), " has no \"labels\"");
  const int64_t items = data.at("labels").size(0);
  const int64_t steps = flags["steps"], every = flags["save_every"];
  for (const auto& [name, tensor] : data) {
    check(tensor.dim() > 0 && tensor.size(0) == items, file.string(), ": '", name, "' has shape ",
          tensor.sizes(), ", but there are labels for ", items, " rows");
  }
  const bool has_model = fs::exists(out / "model.safetensors");

  torch::manual_seed(0);
  const auto group = dp::ProcessGroup::from_environment();
  dp::DataParallel parallel([&] { return train::PythonModel(model); },
                            tutti::device::select(flags["devices"].get<std::string>()),
                            {.group = group, .shards = flags["shards"]});
  train::PythonModel& net = parallel.module();
  train::AdamW optimizer(net->parameters(), flags["learning_rate"].get<double>());

  train::Checkpoints checkpoints(out, group);
  checkpoints.add("model", *net).add("optimizer", optimizer);
  for (const char* name : {"batch_size", "learning_rate", "shuffle"})
    checkpoints.require_same(std::string("--") + name, flags[name].dump());
  checkpoints.require_same("MODEL", checksum(net->parameters()));
  checkpoints.require_same("DATA", checksum(data | std::views::values));
  train::Position at = checkpoints.resume();
  check(at.step > 0 || !has_model, out.string(),
        " has a model, but no run to resume: choose another OUT");
  check(at.step <= steps, out.string(), " has reached step ", at.step,
        ": give at least that as --steps");

  const auto precision = flags["bf16"] ? torch::kBFloat16 : torch::kFloat;
  const auto loss_of = [&](train::PythonModel& replica, const Batch& batch) {
    const train::Autocast autocast(batch.at("labels").device().type(), precision);
    return cross_entropy(replica, batch);
  };
  const auto read = [&](int64_t item) {
    Batch row;
    for (const auto& [name, tensor] : data) row[name] = tensor[item];
    return row;
  };
  const dp::Sampler sampler(
      items,
      {.batch_size = flags["batch_size"], .shuffle = flags["shuffle"], .shards = flags["shards"]},
      group);
  for (; at.step < steps; at = {.epoch = at.epoch + 1, .step = at.step}) {
    for (const Batch& batch :
         train::load_batches(sampler, at.epoch, read,
                             {.first_batch = at.batch, .pin_for = parallel.devices()[0]})) {
      const auto start = std::chrono::steady_clock::now();
      optimizer.zero_grad();
      const auto loss = parallel.backward(loss_of, batch).item<double>();
      const auto norm = dp::clip_grad_norm(net->parameters(), 1.0).item<double>();
      ++at.batch, ++at.step;
      check(std::isfinite(loss + norm), "the loss or its gradient is not finite in step ", at.step,
            ": try a lower --learning_rate");
      optimizer.step();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      if (group.rank() == 0)
        std::cout << "Step " << at.step << ": loss " << loss << " in " << time.count() << " s\n"
                  << std::flush;
      if (at.step == steps || (every > 0 && at.step % every == 0)) checkpoints.save(at);
      if (at.step == steps) break;
    }
  }
  if (group.rank() == 0) train::save_weights(*net, out / "model.safetensors");
}

int main(int argc, char** argv) try {
  tutti::kernels::accelerate_stock_layers();
  const Json defaults = {{"steps", 100U},   {"batch_size", 8U},  {"learning_rate", 5e-5},
                         {"shuffle", true}, {"bf16", false},     {"devices", "auto"},
                         {"shards", 0U},    {"save_every", 100U}};
  check(argc >= 4, "usage: fine_tune MODEL DATA OUT [--NAME=VALUE...] with the defaults ",
        defaults.dump());
  fine_tune(argv[1], argv[2], argv[3], read_flags(defaults, {argv + 4, argv + argc}));
} catch (const std::exception& error) {
  return report(error);
}
