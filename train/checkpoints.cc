#include "tutti/train/checkpoints.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/util/Type.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <stdexcept>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tutti/dp/models/saving.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/running_statistics.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/job/settings.h"
#include "tutti/train/internal/checkpoint_folder.h"
#include "tutti/train/internal/epochs.h"
#include "tutti/train/internal/formats.h"
#include "tutti/train/internal/gathered_file.h"
#include "tutti/train/internal/optimizer_record.h"
#include "tutti/train/internal/random_state.h"
#include "tutti/train/internal/resizing.h"

namespace tutti::train {
namespace {

constexpr int64_t kLargestCount = int64_t{1} << 52;

// What restores a run, once everything has been checked.
using Changes = std::vector<std::function<void()>>;

// LibTorch offers no other way to save a scheduler.
struct SchedulerAccess : torch::optim::LRScheduler {
  static auto& steps_of(LRScheduler& scheduler) { return scheduler.*&SchedulerAccess::step_count_; }
};

std::string type_of_options(const torch::optim::Optimizer& optimizer) {
  const torch::optim::OptimizerOptions& options = optimizer.defaults();
  return c10::demangle(typeid(options).name());
}

// A setting may hold any bytes, and JSON only UTF-8.
std::string as_utf8(const std::string& text) {
  return io::parse_json(io::Json(text).dump(-1, ' ', false, io::Json::error_handler_t::replace));
}

// The parts count as settings too.
job::Settings with_parts(job::Settings settings, const job::Settings& kinds) {
  for (const auto& [name, kind] : kinds) settings["part '" + name + "'"] = "(" + kind + ")";
  return settings;
}

// Each rank may have a sampler of its own.
std::set<std::string> orders_of_all_ranks(const dp::ProcessGroup& group, int64_t epoch) {
  std::set<std::string> all;
  for (const std::string& text : group.all_gather(io::Json(internal::orders_in(epoch)).dump()))
    all.merge(io::parse_json(text).get<std::set<std::string>>());
  return all;
}

// An aborted sum leaves wrong numbers, and only its group knows.
void check_transports(const dp::ProcessGroup& group, c10::Device device) {
  auto* nccl = dp::models::nccl_groups_of(group);
  if (!nccl) return;
  // This waits for the sums that the device has still to make.
  at::zeros({}, device).item();
  if (!nccl->has_failed()) return;
  throw std::runtime_error(
      "an NCCL operation failed or timed out, so the weights may be wrong and nothing was saved. "
      "Start the job again, and it resumes from the last checkpoint");
}

}  // namespace

struct Checkpoints::Parts {
  void claim(const std::string& name, const char* kind) {
    base_internal::require(!name.empty() && name.find('.') == std::string::npos &&
                               name == as_utf8(name) && kinds.emplace(name, kind).second,
                           "train::Checkpoints needs a new name without dots, not '", name, "'");
  }

  // Looked up each time, since a module may replace its buffers.
  io::NamedTensors state() const {
    io::NamedTensors all = tensors;
    for (const auto& [name, variable] : resizable) {
      base_internal::require(variable->defined(), "train::Checkpoints has no tensor in '", name,
                             "'");
      all[name] = *variable;
    }
    for (const auto& [name, module] : modules) {
      for (const auto& [key, tensor] : io::state_of(*module)) all[name + "." + key] = tensor;
    }
    return all;
  }

  dp::models::ParameterNames names() const {
    dp::models::ParameterNames all;
    for (const auto& [name, tensor] : state()) all.emplace(tensor.unsafeGetTensorImpl(), name);
    return all;
  }

  c10::Device device() const {
    for (const auto& [name, tensor] : state()) {
      if (!tensor.is_cpu()) return tensor.device();
    }
    return c10::kCPU;
  }

  // The newest checkpoint as rank 0 sees it, or an empty path.
  std::filesystem::path newest() {
    const std::string name =
        job::from_first_rank(group, [&] { return folder.newest().filename(); });
    return name.empty() ? std::filesystem::path() : folder.path() / name;
  }

  io::Json gather_optimizers(internal::OwnTensors& own) const;
  void add_the_rest(io::Json record, internal::OwnTensors& own) const;

  void check_still_in_use() const;

  void check_same_run(const io::Json& record) const;
  void take_saved_sizes(const io::Checkpoint& saved, internal::Resizing& resizing) const;
  std::function<void()> prepare_optimizer(const std::string& name, io::Checkpoint& saved) const;
  Changes prepare(io::Checkpoint& saved, Position& position) const;
  Position restore(const std::filesystem::path& path) const;

  internal::CheckpointFolder folder;
  dp::ProcessGroup group;
  job::Settings kinds = {};
  job::Settings settings = {};
  std::map<std::string, torch::nn::Module*> modules = {};
  io::NamedTensors tensors = {};
  std::map<std::string, at::Tensor*> resizable = {};
  std::map<std::string, std::string*> texts = {};
  std::map<std::string, torch::optim::Optimizer*> optimizers = {};
  std::map<std::string, torch::optim::LRScheduler*> schedulers = {};
  std::map<std::string, LossScaler*> scalers = {};
};

// Adds this rank's tensors of them, and returns the record of all ranks'.
io::Json Checkpoints::Parts::gather_optimizers(internal::OwnTensors& own) const {
  for (const auto& [name, optimizer] : optimizers) {
    auto* sharded = dynamic_cast<dp::ShardedOptimizer*>(optimizer);
    if (sharded && group.size() > 1) dp::models::OptimizerAccess::check_ranks_agree(*sharded);
  }
  std::string text;
  std::map<std::string, size_t> sizes;
  job::on_every_rank(group, [&] {
    check_still_in_use();
    io::Json records = io::Json::object();
    io::NamedTensors moments;
    for (const auto& [name, optimizer] : optimizers) {
      if (group.rank() != 0 && !dynamic_cast<dp::ShardedOptimizer*>(optimizer)) continue;
      const auto state = dp::models::OptimizerAccess::state_of(*optimizer, names());
      sizes[name] = state.size();
      records[name] = internal::record_of(state.save(), name, moments);
    }
    for (const auto& [name, tensor] : moments) own.finite.insert(name);
    own.tensors.merge(moments);
    text = records.dump();
  });
  const std::vector<std::string> parts = group.all_gather(text);
  io::Json all = io::Json::object();
  job::on_first_rank(group, [&] {
    // Backwards, since every rank has the tensors from outside the master, and rank 0's are kept.
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const io::Json records = io::parse_json(*part);
      for (const auto& [name, record] : records.items()) all[name]["parameters"].update(record);
    }
    for (const auto& [name, optimizer] : optimizers) {
      all[name]["options_type"] = type_of_options(*optimizer);
      if (all[name]["parameters"].size() >= sizes[name]) continue;
      throw std::runtime_error("'" + name + "' is divided among ranks, so train::Checkpoints " +
                               "needs their group as its second argument");
    }
  });
  return all;
}

void Checkpoints::Parts::add_the_rest(io::Json record, internal::OwnTensors& own) const {
  record["parts"] = kinds;
  record["settings"] = settings;
  for (const auto& [name, scheduler] : schedulers)
    record["schedulers"][name] = SchedulerAccess::steps_of(*scheduler);
  for (const auto& [name, scaler] : scalers)
    record["scalers"][name] = {{"scale", scaler->scale_}, {"good_steps", scaler->good_steps_}};
  own.tensors[io::kCheckpointRecord] =
      io::as_bytes(internal::kCheckpointFormat.stamp(record).dump());
  for (const auto& [name, text] : texts) own.tensors[name] = io::as_bytes(*text);
  for (const auto& [name, tensor] : state()) {
    own.tensors[name] = tensor;
    // Other buffers may be masks, or the extremes so far.
    if (tensor.requires_grad() || base_internal::is_running_statistic(name))
      own.finite.insert(name);
  }
  for (const auto& [name, module] : modules) {
    for (const auto& item : module->named_parameters()) own.finite.insert(name + "." + item.key());
  }
}

// After `x = x + 1`, the tensor that was added is no longer the program's.
void Checkpoints::Parts::check_still_in_use() const {
  for (const auto& [name, tensor] : tensors) {
    base_internal::require(
        tensor.use_count() > 1 || !tensor.has_storage() || tensor.storage().use_count() > 1,
        "the tensor that train::Checkpoints was given as '", name, "' has been replaced. Change ",
        "it in place, or add its variable with add_resizable");
  }
  const dp::models::ParameterNames known = names();
  std::set<void*> stepped;
  for (const auto& [name, optimizer] : optimizers) {
    for (const auto& group : optimizer->param_groups()) {
      for (const at::Tensor& tensor : group.params()) stepped.insert(tensor.unsafeGetTensorImpl());
    }
  }
  const auto is_known = [&](void* key) { return known.contains(key); };
  if (std::ranges::all_of(stepped, is_known)) return;
  for (const auto& [name, variable] : resizable) {
    base_internal::require(
        !variable->requires_grad() || stepped.contains(variable->unsafeGetTensorImpl()),
        "no optimizer has '", name, "', but one has a tensor that was not added. If you ",
        "replace a tensor, replace it in its optimizer's param_groups() too");
  }
}

void Checkpoints::Parts::take_saved_sizes(const io::Checkpoint& saved,
                                          internal::Resizing& resizing) const {
  for (const auto& [name, tensor] : state()) {
    const auto found = saved.tensors.find(name);
    if (found == saved.tensors.end() || found->second.sizes() == tensor.sizes()) continue;
    if (resizable.contains(name)) resizing.resize(tensor, found->second.sizes());
    base_internal::require(!tensors.contains(name), "'", name, "' has shape ",
                           found->second.sizes(), ", not ", tensor.sizes(),
                           ". If its size may change, use add_resizable");
  }
}

void Checkpoints::Parts::check_same_run(const io::Json& record) const {
  auto theirs = record.at("settings").get<job::Settings>();
  if (record.contains("imported")) theirs.insert(settings.begin(), settings.end());
  job::check_same_settings(with_parts(theirs, record.at("parts").get<job::Settings>()),
                           with_parts(settings, kinds), "it", "this run");
}

std::function<void()> Checkpoints::Parts::prepare_optimizer(const std::string& name,
                                                            io::Checkpoint& saved) const {
  torch::optim::Optimizer& optimizer = *optimizers.at(name);
  const io::Json& record = saved.record.at("optimizers").at(name);
  if (record.contains("archive")) return internal::import_archive(name, saved, optimizer);
  const std::string type = type_of_options(optimizer), key = "an '" + name + "' with";
  job::check_same_settings({{key, record.value("options_type", type)}}, {{key, type}}, "it",
                           "this run");
  const auto fill = std::bind_front(&io::Checkpoint::read_into, &saved);
  dp::models::SavedState state = internal::state_from(record.at("parameters"), saved);
  const dp::models::ParameterNames first_names = names();
  // The trainers once saved a tied weight's state under each of its names.
  for (const auto& [alias, tensor] : Parts::state()) {
    const std::string& first = first_names.at(tensor.unsafeGetTensorImpl());
    if (alias != first && saved.record.contains("imported")) state.erase(alias);
  }
  const auto own = dp::models::OptimizerAccess::state_of(optimizer, first_names);
  own.adapt(state);
  own.check(state, fill);
  return [this, &optimizer, fill, state = std::move(state)] {
    dp::models::OptimizerAccess::state_of(optimizer, names()).load(state, fill);
  };
}

// Leaves only the tensors of state() in `saved`.
Changes Checkpoints::Parts::prepare(io::Checkpoint& saved, Position& position) const {
  const io::JsonFields record(saved.record);
  position = {.epoch = record.integer("epoch", 0, kLargestCount),
              .batch = record.integer("batch", 0, kLargestCount),
              .step = record.integer("step", 0, kLargestCount)};
  Changes changes;
  // These come first, since an optimizer of the user's may make checks of its own.
  for (const auto& item : optimizers) changes.push_back(prepare_optimizer(item.first, saved));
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
  for (const auto& item : texts) {
    changes.emplace_back([bytes = saved.read(saved.take(item.first)), own = item.second] {
      *own = io::bytes_of(bytes);
    });
  }
  changes.emplace_back([this, random = internal::extract_random_state(saved)] {
    internal::restore_random_state(random, group.rank(), device());
  });
  changes.emplace_back(
      [position, orders = saved.record.value("orders", std::vector<std::string>())] {
        internal::resume_in(position.epoch, position.batch, orders);
      });
  return changes;
}

Position Checkpoints::Parts::restore(const std::filesystem::path& path) const {
  Position position;
  std::optional<io::Checkpoint> saved;
  Changes changes;
  internal::Resizing resizing;
  job::on_every_rank(group, [&] {
    saved = internal::open_checkpoint(path);
    const auto failure = base_internal::attempt([&] {
      check_same_run(saved->record);
      check_still_in_use();
      take_saved_sizes(*saved, resizing);
      changes = prepare(*saved, position);
    });
    if (failure)
      throw std::runtime_error(path.string() + ": " + base_internal::message_of(failure));
    io::check_fit(saved->tensors, state(), path, std::bind_front(&io::Checkpoint::read, &*saved));
  });
  resizing.keep();
  job::on_every_rank(group, [&] {
    for (const auto& change : changes) change();
    const io::NamedTensors own = state();
    for (const auto& [name, stored] : saved->tensors) saved->read_into(stored, own.at(name));
  });
  return position;
}

Checkpoints::Checkpoints(std::filesystem::path folder, dp::ProcessGroup group)
    : parts_(new Parts{internal::CheckpointFolder(std::move(folder)), std::move(group)}) {
  base_internal::require(!parts_->folder.path().empty(),
                         "train::Checkpoints needs a folder's name");
}
Checkpoints::Checkpoints(Checkpoints&&) noexcept = default;
Checkpoints& Checkpoints::operator=(Checkpoints&&) noexcept = default;
Checkpoints::~Checkpoints() = default;

Checkpoints& Checkpoints::add(const std::string& name, torch::nn::Module& module) {
  // The file keeps its record as "record.json".
  base_internal::require(name != "record", "train::Checkpoints cannot call a module 'record'");
  parts_->claim(name, internal::kModule);
  parts_->modules[name] = &module;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, const at::Tensor& tensor) {
  base_internal::require(tensor.defined(), "train::Checkpoints got no tensor for '", name, "'");
  parts_->claim(name, internal::kTensor);
  parts_->tensors[name] = tensor;
  return *this;
}

Checkpoints& Checkpoints::add_resizable(const std::string& name, at::Tensor& variable) {
  base_internal::require(variable.defined(), "train::Checkpoints got no tensor for '", name, "'");
  parts_->claim(name, internal::kTensor);
  parts_->resizable[name] = &variable;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, std::string& text) {
  parts_->claim(name, internal::kText);
  parts_->texts[name] = &text;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, torch::optim::Optimizer& optimizer) {
  parts_->claim(name, internal::kOptimizer);
  parts_->optimizers[name] = &optimizer;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, torch::optim::LRScheduler& scheduler) {
  parts_->claim(name, internal::kScheduler);
  parts_->schedulers[name] = &scheduler;
  return *this;
}

Checkpoints& Checkpoints::add(const std::string& name, LossScaler& scaler) {
  parts_->claim(name, internal::kScaler);
  parts_->scalers[name] = &scaler;
  return *this;
}

Checkpoints& Checkpoints::require_same(const std::string& name, const std::string& value) {
  base_internal::require(!name.empty() && !parts_->kinds.contains(name) &&
                             parts_->settings.emplace(as_utf8(name), as_utf8(value)).second,
                         "train::Checkpoints needs a new name for a setting, not '", name, "'");
  return *this;
}

std::optional<std::string> Checkpoints::saved_setting(const std::string& name) {
  const std::filesystem::path path = parts_->newest();
  if (path.empty()) return std::nullopt;
  const io::Json value = io::parse_json(job::from_first_rank(parts_->group, [&] {
    return internal::open_checkpoint(path).record["settings"][as_utf8(name)].dump();
  }));
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

void Checkpoints::save(const Position& position) {
  for (const int64_t count : {position.epoch, position.batch, position.step}) {
    base_internal::require(count >= 0 && count <= kLargestCount,
                           "a train::Position counts from 0, but this one has ", count);
  }
  const c10::AutoGradMode no_grad(false);
  const base_internal::NoAutocast no_autocast;
  Parts& parts = *parts_;
  const dp::ProcessGroup& group = parts.group;
  job::on_first_rank(group, [&] { parts.folder.claim(position.step); });
  internal::OwnTensors own{internal::gather_random_state(group, parts.device())};
  const io::Json record = {{"epoch", position.epoch},
                           {"batch", position.batch},
                           {"step", position.step},
                           {"orders", orders_of_all_ranks(group, position.epoch)},
                           {"optimizers", parts.gather_optimizers(own)}};
  job::on_first_rank(group, [&] { parts.add_the_rest(record, own); });
  internal::write_gathered(group, io::checkpoint_path(parts.folder.path(), position.step), own,
                           [&] {
                             check_transports(group, parts.device());
                             // Writing may have taken long enough for another machine to begin.
                             if (group.rank() == 0) parts.folder.claim(position.step);
                           });
  job::on_first_rank(group, [&] { parts.folder.finish(position.step); });
}

Position Checkpoints::resume() {
  const c10::AutoGradMode no_grad(false);
  Parts& parts = *parts_;
  parts.folder.forget_inherited();
  // Ranks that disagreed on the batches would wait for each other until the time-out.
  job::check_ranks_agree(parts.group, parts.settings);
  const std::filesystem::path path = parts.newest();
  if (path.empty()) internal::resume_in(0, 0, {});
  const Position position = path.empty() ? Position() : parts.restore(path);
  if (parts.group.rank() == 0) parts.folder.adopt();
  return position;
}

}  // namespace tutti::train
