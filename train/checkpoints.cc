#include "tutti/train/checkpoints.h"

#include <functional>
#include <limits>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/internal/base/require.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/train/internal/random_state.h"
#include "tutti/train/internal/saved_optimizer.h"

namespace tutti::train {
namespace {

constexpr io::Format kCheckpointFormat{.type = "tutti_train_checkpoint", .version = 1};
constexpr int64_t kLargestCount = int64_t{1} << 52;

// LibTorch offers no other way to save a scheduler.
struct SchedulerAccess : torch::optim::LRScheduler {
  static auto& steps_of(LRScheduler& scheduler) { return scheduler.*&SchedulerAccess::step_count_; }
};

// Lists every name whose value differs.
void check_same_parts(const io::Json& saved, const io::Json& own) {
  if (!saved.is_object()) throw std::runtime_error("it does not list its parts");
  io::Json all = saved;
  all.update(own);
  std::string faults;
  for (const auto& item : all.items()) {
    const io::Json theirs = saved.value(item.key(), io::Json()),
                   ours = own.value(item.key(), io::Json());
    if (theirs == ours) continue;
    const auto text = [](const io::Json& value) {
      return value.is_null() ? "absent" : value.dump();
    };
    faults += "\n  '" + item.key() + "' is " + text(theirs) + " there, but " + text(ours) + " here";
  }
  if (!faults.empty()) throw std::runtime_error("it is of another run:" + faults);
}

}  // namespace

struct Checkpoints::Parts {
  void claim(const std::string& name, const std::string& description) {
    base_internal::require(
        !name.empty() && name.find('.') == std::string::npos && !described.contains(name),
        "train::Checkpoints needs a new name without dots, not '", name, "'");
    // A setting may hold any bytes, and JSON only UTF-8.
    described[name] = io::parse_json(
        io::Json(description).dump(-1, ' ', false, io::Json::error_handler_t::replace));
  }

  io::Json describe() const {
    io::Json all = described;
    for (const auto& [name, optimizer] : optimizers)
      all[name] = internal::describe_optimizer(*optimizer);
    return all;
  }

  // Looked up each time, since a module may replace its buffers.
  io::NamedTensors state() const {
    io::NamedTensors all = tensors;
    for (const auto& [name, module] : modules) {
      for (const auto& [key, tensor] : io::state_of(*module)) all[name + "." + key] = tensor;
    }
    return all;
  }

  c10::Device device() const {
    for (const auto& [name, tensor] : state()) {
      if (!tensor.is_cpu()) return tensor.device();
    }
    return c10::kCPU;
  }

  // Checks a file, and returns what restores it.
  std::function<void()> prepare(const std::filesystem::path& path, Position& position);

  std::filesystem::path folder;
  dp::ProcessGroup group;
  io::Json described = io::Json::object();
  std::map<std::string, torch::nn::Module*> modules = {};
  io::NamedTensors tensors = {};
  std::map<std::string, torch::optim::Optimizer*> optimizers = {};
  std::map<std::string, torch::optim::LRScheduler*> schedulers = {};
  std::map<std::string, LossScaler*> scalers = {};
};

std::function<void()> Checkpoints::Parts::prepare(const std::filesystem::path& path,
                                                  Position& position) {
  io::Checkpoint saved = io::read_checkpoint(path, kCheckpointFormat);
  std::vector<std::function<void()>> changes;
  io::about_file(path, [&] {
    const io::JsonFields record(saved.record);
    check_same_parts(record["parts"], describe());
    position = {.epoch = record.integer("epoch", 0, kLargestCount),
                .batch = record.integer("batch", 0, kLargestCount),
                .step = record.integer("step", 0, kLargestCount)};
    // These come first, since a ShardedOptimizer makes checks of its own.
    for (const auto& item : optimizers) {
      const auto bytes = saved.tensors.extract(item.first);
      if (!bytes) throw std::runtime_error("it lacks '" + item.first + "'");
      changes.insert(internal::is_sharded(*item.second) ? changes.begin() : changes.end(),
                     [bytes = bytes.mapped(), optimizer = item.second] {
                       internal::load_optimizer(bytes, *optimizer);
                     });
    }
    for (const auto& item : schedulers) {
      const int64_t steps =
          record.section("schedulers").integer(item.first, 0, std::numeric_limits<unsigned>::max());
      changes.emplace_back([steps, own = item.second] { SchedulerAccess::steps_of(*own) = steps; });
    }
    for (const auto& item : scalers) {
      const io::JsonFields fields = record.section("scalers").section(item.first);
      changes.emplace_back([scale = fields.number("scale", 0x1p-24, 0x1p64),
                            good_steps = fields.integer("good_steps", 0, kLargestCount),
                            scaler = item.second] {
        scaler->scale_ = scale;
        scaler->good_steps_ = good_steps;
      });
    }
    changes.emplace_back([this, random = internal::extract_random_state(saved.tensors)] {
      internal::restore_random_state(random, group.rank(), device());
    });
  });
  io::check_fit(saved.tensors, state(), path);
  return [this, path, changes = std::move(changes), values = std::move(saved.tensors)]() mutable {
    for (const auto& change : changes) change();
    io::restore(std::move(values), state(), path);
  };
}

Checkpoints::Checkpoints(std::filesystem::path folder, dp::ProcessGroup group)
    : parts_(
          std::make_unique<Parts>(Parts{.folder = std::move(folder), .group = std::move(group)})) {
  base_internal::require(!parts_->folder.empty(), "train::Checkpoints needs a folder's name");
}
Checkpoints::Checkpoints(Checkpoints&&) noexcept = default;
Checkpoints& Checkpoints::operator=(Checkpoints&&) noexcept = default;
Checkpoints::~Checkpoints() = default;

Checkpoints& Checkpoints::add(const std::string& name, torch::nn::Module& module) {
  // The file keeps its record as "record.json".
  base_internal::require(name != "record", "train::Checkpoints cannot call a module 'record'");
  parts_->claim(name, "a module");
  parts_->modules[name] = &module;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, const at::Tensor& tensor) {
  base_internal::require(tensor.defined(), "train::Checkpoints got no tensor for '", name, "'");
  parts_->claim(name, "a tensor");
  parts_->tensors[name] = tensor;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, torch::optim::Optimizer& optimizer) {
  parts_->claim(name, "an optimizer");
  parts_->optimizers[name] = &optimizer;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, torch::optim::LRScheduler& scheduler) {
  parts_->claim(name, "a scheduler");
  parts_->schedulers[name] = &scheduler;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, LossScaler& scaler) {
  parts_->claim(name, "a loss scaler");
  parts_->scalers[name] = &scaler;
  return *this;
}

Checkpoints& Checkpoints::require_same(const std::string& name, const std::string& value) {
  parts_->claim(name, value);
  return *this;
}

void Checkpoints::save(const Position& position) {
  for (const int64_t count : {position.epoch, position.batch, position.step}) {
    base_internal::require(count >= 0 && count <= kLargestCount,
                           "a train::Position counts from 0, but this one has ", count);
  }
  const Parts& parts = *parts_;
  io::NamedTensors tensors = internal::gather_random_state(parts.group, parts.device());
  for (const auto& [name, optimizer] : parts.optimizers) {
    if (internal::is_sharded(*optimizer)) tensors[name] = internal::optimizer_bytes(*optimizer);
  }
  job::on_first_rank(parts.group, [&] {
    io::Json record = {{"parts", parts.describe()},
                       {"epoch", position.epoch},
                       {"batch", position.batch},
                       {"step", position.step}};
    for (const auto& [name, optimizer] : parts.optimizers) {
      if (!tensors.contains(name)) tensors[name] = internal::optimizer_bytes(*optimizer);
    }
    for (const auto& [name, scheduler] : parts.schedulers)
      record["schedulers"][name] = SchedulerAccess::steps_of(*scheduler);
    for (const auto& [name, scaler] : parts.scalers)
      record["scalers"][name] = {{"scale", scaler->scale_}, {"good_steps", scaler->good_steps_}};
    tensors.merge(parts.state());
    io::create_folder(parts.folder);
    io::save_checkpoint(parts.folder, position.step, {record, tensors}, kCheckpointFormat);
  });
}

Position Checkpoints::resume() {
  const std::string name = job::from_first_rank(parts_->group, [&] {
    const auto saved = io::list_checkpoints(parts_->folder);
    return saved.empty() ? std::string() : saved[0].filename().string();
  });
  Position position;
  if (name.empty()) return position;
  std::function<void()> restore;
  job::on_every_rank(parts_->group,
                     [&] { restore = parts_->prepare(parts_->folder / name, position); });
  job::on_every_rank(parts_->group, restore);
  return position;
}

}  // namespace tutti::train
