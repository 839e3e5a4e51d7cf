#include "tutti/train/internal/formats.h"

#include <c10/util/Type.h>
#include <torch/serialize/archive.h>

#include <cstdint>
#include <set>
#include <stdexcept>
#include <type_traits>
#include <typeinfo>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tutti/dp/models/saving.h"
#include "tutti/internal/base/listed_once.h"
#include "tutti/internal/base/seeds.h"
#include "tutti/internal/io/files.h"

namespace tutti::train::internal {
namespace {

// The reference trainers' own, before they used train::Checkpoints.
constexpr io::Format kTrainerFormat{.type = "tutti_checkpoint", .version = 3};

// Its "parts" had the settings too.
void import_version_1(io::Checkpoint& checkpoint) {
  io::Json& record = checkpoint.record;
  const io::Json all = std::exchange(record.at("parts"), io::Json::object());
  record["settings"] = io::Json::object();
  const std::set<std::string> kinds = {kModule, kTensor, kScheduler, kScaler};
  for (const auto& [name, text] : all.items()) {
    if (kinds.contains(text.get<std::string>())) {
      record["parts"][name] = text;
    } else if (checkpoint.tensors.contains(name)) {
      record["parts"][name] = kOptimizer;
      record["optimizers"][name]["archive"] = text;
    } else {
      record["settings"][name] = text;
    }
  }
}

// Version 1 had no names for a plain optimizer's parameters, only this.
std::string described_as_in_version_1(const torch::optim::Optimizer& optimizer) {
  const torch::optim::OptimizerOptions& options = optimizer.defaults();
  std::string text = c10::demangle(typeid(options).name());
  if (dynamic_cast<const dp::ShardedOptimizer*>(&optimizer))
    return "a dp::ShardedOptimizer with " + text;
  uint64_t shapes = 0;
  for (const auto& group : optimizer.param_groups()) {
    text += ", a group of " + std::to_string(group.params().size());
    for (const at::Tensor& parameter : group.params()) {
      shapes = base_internal::mix_seed(shapes);
      for (const int64_t size : parameter.sizes())
        shapes = base_internal::derive_seed(shapes, size);
    }
  }
  return text + ", shapes with checksum " + std::to_string(shapes % 1000000);
}

void load_archive(const at::Tensor& bytes, torch::optim::Optimizer& optimizer) {
  const auto load = [&](c10::Device device) {
    torch::serialize::InputArchive archive;
    archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(), device);
    optimizer.load(archive);
  };
  if (dynamic_cast<dp::ShardedOptimizer*>(&optimizer)) return load(c10::kCPU);
  // An archive opens on one device, so it is read once for each that has parameters.
  std::unordered_map<c10::Device, std::vector<void*>> keys;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params())
      keys[parameter.device()].push_back(parameter.unsafeGetTensorImpl());
  }
  std::remove_reference_t<decltype(optimizer.state())> loaded;
  for (const auto& [device, there] : keys) {
    optimizer.state().clear();
    const base_internal::ListedOnce once(optimizer);
    load(device);
    for (void* key : there) {
      if (auto& state = optimizer.state()[key]) loaded[key] = std::move(state);
    }
  }
  optimizer.state() = std::move(loaded);
}

// `rest` is what followed "optimizer." in the tensor's name: a parameter's name and an ending.
void import_trainers_state(const std::string& name, const std::string& part,
                           const std::string& rest, const io::NamedTensors& old,
                           io::Checkpoint& checkpoint) {
  const size_t dot = rest.rfind('.');
  const std::string own = rest.substr(0, dot), ending = rest.substr(dot + 1);
  io::Json& parameter = checkpoint.record["optimizers"][part]["parameters"]["model." + own];
  if (ending == "steps") {
    parameter["state"]["step"] = checkpoint.read(old.at(name)).item<int64_t>();
    return;
  }
  const bool is_adam = old.contains("optimizer." + own + ".square");
  const char* field = !is_adam ? "momentum_buffer" : ending == "mean" ? "exp_avg" : "exp_avg_sq";
  parameter.update({{"shape", dp::models::shape_of(old.at(name))},
                    {"group", 0},
                    {"options", io::Json::object()}});
  parameter["state"][field] = io::Json::array({"Tensor", name});
  checkpoint.tensors[name] = old.at(name);
}

// The parts get the names under which the trainers add them now.
void import_trainers(io::Checkpoint& checkpoint) {
  const io::Json old = std::exchange(checkpoint.record, {});
  const io::NamedTensors tensors = std::exchange(checkpoint.tensors, {});
  io::Json& record = checkpoint.record;
  record = {{"epoch", old.at("epoch").get<int64_t>() - 1},
            {"batch", old.at("index")},
            {"step", old.at("step")},
            {"parts", {{"model", kModule}, {"progress", kText}}}};
  const io::Json& plan = old.at("plan");
  for (const auto& [name, value] : plan.items()) record["settings"][name] = value.dump();
  io::Json progress;
  for (const char* key : {"seconds", "loss_sum", "skipped_steps", "history"})
    progress[key] = old.at(key);
  checkpoint.tensors["progress"] = io::as_bytes(progress.dump());

  // These searches have an optimizer for the supernet, and one for the controller.
  const bool has_two = plan.value("--method", "halving") != "halving";
  const std::string prefix = "optimizer.";
  const auto add_tensor = [&](const std::string& name, const at::Tensor& tensor) {
    record["parts"][name] = kTensor;
    checkpoint.tensors[name] = tensor;
  };
  for (const auto& [name, tensor] : tensors) {
    if (name == "search.standings") {
      add_tensor("standings", tensor);
      continue;
    }
    if (!name.starts_with(prefix)) {
      checkpoint.tensors["model." + name] = tensor;
      continue;
    }
    const std::string rest = name.substr(prefix.size());
    const std::string part =
        has_two && rest.starts_with("controller.") ? "controller_optimizer" : "optimizer";
    record["parts"][part] = kOptimizer;
    if (rest.ends_with("good_statistics")) {
      add_tensor(part + "_statistics", tensor);
    } else {
      import_trainers_state(name, part, rest, tensors, checkpoint);
    }
  }
}

void import_any(io::Checkpoint& checkpoint) try {
  const io::Json& record = checkpoint.record;
  if (record.contains("model_type") && record["model_type"] == io::Json(kTrainerFormat.type)) {
    kTrainerFormat.check(record);
    import_trainers(checkpoint);
  } else {
    kCheckpointFormat.check(record);
    if (record["format_version"] == kCheckpointFormat.version) return;
    import_version_1(checkpoint);
  }
  checkpoint.record["imported"] = true;
} catch (const io::Json::exception& error) {
  throw std::runtime_error("its record is damaged: " + io::json_reason(error));
}

}  // namespace

io::Checkpoint open_checkpoint(const std::filesystem::path& path) try {
  io::Checkpoint checkpoint(path);
  io::about_file(path, [&] { import_any(checkpoint); });
  return checkpoint;
} catch (const std::runtime_error& error) {
  const auto saved = io::list_checkpoints(path.parent_path());
  if (saved.size() < 2) throw;
  throw std::runtime_error(std::string(error.what()) + "; move it away to resume from " +
                           std::next(saved.rbegin())->second.filename().string());
}

std::function<void()> import_archive(const std::string& name, io::Checkpoint& checkpoint,
                                     torch::optim::Optimizer& optimizer) {
  const auto theirs = checkpoint.record["optimizers"][name]["archive"].get<std::string>();
  if (const std::string ours = described_as_in_version_1(optimizer); ours != theirs) {
    throw std::runtime_error(
        "its '" + name + "' is " + theirs + ", but this run has " + ours +
        ": a checkpoint of version 1 needs an optimizer like the one that it saved");
  }
  return [&, bytes = checkpoint.take(name)] { load_archive(checkpoint.read(bytes), optimizer); };
}

}  // namespace tutti::train::internal
