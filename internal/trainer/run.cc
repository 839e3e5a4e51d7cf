#include "tutti/internal/trainer/run.h"

#include <absl/strings/str_join.h>
#include <torch/utils.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/loop.h"

namespace tutti::trainer {

namespace fs = std::filesystem;

namespace {

// The wrapper needs this number before there is a task to load the checkpoint into.
int64_t recorded_shards(const fs::path& folder) {
  const std::vector<fs::path> saved = io::list_checkpoints(folder);
  if (saved.empty()) return 0;
  try {
    const io::Json plan = io::read_checkpoint(saved[0]).record.value("plan", io::Json());
    return plan.contains("--shards") ? io::JsonFields(plan).integer("--shards", 0, kMostShards) : 0;
  } catch (const std::runtime_error&) {
    // Loop::resume meets the same fault, and says what to do about it.
    return 0;
  }
}

}  // namespace

Run::Run(std::string name, RunOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  if (group().rank() != 0) app::log_errors_only();
  job::on_every_rank(group(), [&] {
    placement_ = device::select(options_.devices);
    if (group().rank() == 0) OutputFolder::check(options_.out, options_.resume);
  });
  const std::string recorded = job::from_first_rank(group(), [&] {
    return std::to_string(options_.resume && !options_.shards ? recorded_shards(options_.out) : 0);
  });
  if (!options_.shards) options_.shards = std::stoll(recorded);
  torch::manual_seed(options_.seed);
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

io::Json Run::train(Task& task, int64_t epochs) {
  Loop loop(task, epochs, options_);
  if (options_.resume) loop.resume(options_.out);
  return loop.run(folder());
}

}  // namespace tutti::trainer
