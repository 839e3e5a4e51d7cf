#include "tutti/internal/trainer/run.h"

#include <absl/strings/str_join.h>
#include <torch/utils.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/job/settings.h"
#include "tutti/internal/trainer/loop.h"

namespace tutti::trainer {

namespace fs = std::filesystem;

bool will_resume(const RunOptions& options) {
  return !job::from_first_rank(options.group, [&] {
            return options.resume && !io::list_checkpoints(options.out).empty() ? "yes" : "";
          }).empty();
}

io::Json recorded(const RunOptions& options, const std::string& flag) {
  if (!will_resume(options)) return {};
  const auto text = train::Checkpoints(options.out, options.group).saved_setting(flag);
  return text ? io::parse_json(*text) : io::Json();
}

Run::Run(std::string name, RunOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  if (group().rank() != 0) app::log_errors_only();
  job::on_every_rank(group(), [&] {
    placement_ = device::select(options_.devices);
    if (group().rank() == 0) OutputFolder::check(options_.out, options_.resume);
  });
  job::check_ranks_agree(group(), {{"--resume", io::Json(options_.resume).dump()},
                                   {"--out", options_.out.empty() ? "unset" : "set"}});
  const std::optional<int64_t> shards = recorded("--shards", kMostShards);
  if (!options_.shards) options_.shards = shards.value_or(0);
  torch::manual_seed(options_.seed);
}

std::optional<int64_t> Run::recorded(const std::string& flag, int64_t most) const {
  const io::Json value = trainer::recorded(options_, flag);
  if (!value.is_number_integer() || value < 0 || value > most) return std::nullopt;
  return value.get<int64_t>();
}

void Run::log_devices(const std::vector<c10::Device>& devices) const {
  // With shards there is a replica for each, however few the devices.
  std::vector<c10::Device> shown;
  for (const c10::Device device : devices) {
    if (shards() == 0 || std::ranges::count(shown, device) == 0) shown.push_back(device);
  }
  const std::string names = absl::StrJoin(shown, ", ", absl::StreamFormatter());
  if (group().size() == 1) {
    LOG(INFO) << "Devices: " << names << " (" << placement_.reason << ")";
  } else {
    LOG(INFO) << "Devices: " << names << " on rank 0 of " << group().size()
              << " (for the whole machine: " << placement_.reason << ")";
  }
  if (shards() > 0) LOG(INFO) << "Shards: " << shards() << " in each batch, on any devices";
}

const fs::path& Run::folder() {
  if (!folder_.empty()) return folder_;
  folder_ = job::from_first_rank(group(), [&] {
    const fs::path path = options_.out.empty() ? OutputFolder::create_fresh(name_) : options_.out;
    held_.emplace(path, options_.resume);
    app::log_to_file(path / OutputFolder::kLogFile);
    LOG(INFO) << "Writing to " << path.string();
    return fs::absolute(path).string();
  });
  return folder_;
}

train::Checkpoints Run::checkpoints(io::Json plan) {
  train::Checkpoints checkpoints(options_.out.empty() ? folder() : options_.out, group());
  plan["--seed"] = options_.seed;
  plan["--shards"] = shards();
  for (const auto& [name, value] : plan.items()) checkpoints.require_same(name, value.dump());
  return checkpoints;
}

io::Json Run::train(Task& task, int64_t epochs) {
  // A folder that cannot be resumed stays as it is.
  Loop loop(task, epochs, options_, checkpoints(task.plan()));
  return loop.run(folder());
}

}  // namespace tutti::trainer
