#include "tutti/internal/trainer/run.h"

#include <absl/strings/str_join.h>
#include <torch/utils.h>

#include <utility>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/trainer/loop.h"
#include "tutti/internal/trainer/ranks.h"

namespace tutti::trainer {

namespace fs = std::filesystem;

Run::Run(std::string name, RunOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  if (group().rank() != 0) app::log_errors_only();
  on_every_rank(group(), [&] {
    placement_ = device::select(options_.devices);
    if (group().rank() == 0) OutputFolder::check(options_.out, options_.resume);
  });
  torch::manual_seed(options_.seed);
}

void Run::log_devices(const std::vector<c10::Device>& devices) const {
  const std::string names = absl::StrJoin(devices, ", ", absl::StreamFormatter());
  if (group().size() == 1) {
    LOG(INFO) << "Devices: " << names << " (" << placement_.reason << ")";
  } else {
    LOG(INFO) << "Devices: " << names << " on rank 0 of " << group().size()
              << " (for the whole machine: " << placement_.reason << ")";
  }
}

const fs::path& Run::folder() {
  if (!folder_.empty()) return folder_;
  folder_ = from_first_rank(group(), [&] {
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
