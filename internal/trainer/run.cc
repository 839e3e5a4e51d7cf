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

Run::Run(std::string name, RunOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  if (group().rank() != 0) app::log_errors_only();
  job::on_every_rank(group(), [&] {
    placement_ = device::select(options_.devices);
    if (group().rank() == 0) OutputFolder::check(options_.out, options_.resume);
  });
  const std::optional<int64_t> shards = recorded("--shards", kMostShards);
  if (!options_.shards) options_.shards = shards.value_or(0);
  torch::manual_seed(options_.seed);
}

std::optional<int64_t> Run::recorded(const std::string& flag, int64_t most) const {
  const std::string number = job::from_first_rank(group(), [&]() -> std::string {
    const auto saved =
        options_.resume ? io::list_checkpoints(options_.out) : std::vector<fs::path>();
    if (saved.empty()) return {};
    try {
      const io::JsonFields record(io::read_checkpoint(saved[0]).record);
      return std::to_string(record.section("plan").integer(flag, 0, most));
    } catch (const std::runtime_error&) {
      // The plan lacks it, or Loop::resume meets the same fault and says what to do about it.
      return {};
    }
  });
  return number.empty() ? std::nullopt : std::optional(std::stoll(number));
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
