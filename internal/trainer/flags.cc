#include "tutti/internal/trainer/flags.h"

#include <absl/flags/flag.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "tutti/internal/app/program.h"

ABSL_FLAG(std::string, out, "",
          "The folder to write, absent or empty. By default, a new one under runs/.");
ABSL_FLAG(bool, resume, false,
          "Continues the run in --out from its newest checkpoint, or starts it if there is none.");
ABSL_FLAG(std::string, devices, "auto", tutti::app::kDevicesHelp);
ABSL_FLAG(std::string, precision, "fp32", "fp32, or bf16 for autocast.");
ABSL_FLAG(uint64_t, seed, 0, "Fixes the first weights, the batches, dropout and augmentation.");
ABSL_FLAG(
    std::optional<int64_t>, shards, std::nullopt,
    "Cuts every batch into this many shards, so that any devices, processes and threads "
    "write the same model. By default 0, which is off; a resumed run takes its checkpoint's.");
ABSL_FLAG(int64_t, log_every, 0, "Logs the loss of every so many steps; 0 for none.");
ABSL_FLAG(double, checkpoint_seconds, 300,
          "Seconds between checkpoints within an epoch. Every epoch ends with one too.");
ABSL_FLAG(double, timeout, 300, "Seconds to wait for the job's other processes before failing.");

namespace tutti::trainer {

RunOptions run_options_from_flags() {
  RunOptions options{
      .out = app::user_path(absl::GetFlag(FLAGS_out)),
      .resume = absl::GetFlag(FLAGS_resume),
      .devices = absl::GetFlag(FLAGS_devices),
      .precision = parse_precision(absl::GetFlag(FLAGS_precision)),
      .seed = absl::GetFlag(FLAGS_seed),
      .log_every = app::within("log_every", absl::GetFlag(FLAGS_log_every), 0, 100000),
      .checkpoint_seconds =
          app::within("checkpoint_seconds", absl::GetFlag(FLAGS_checkpoint_seconds), 0, 1e6)};
  if (options.resume && options.out.empty()) throw std::invalid_argument("--resume needs --out");
  if (const auto shards = absl::GetFlag(FLAGS_shards))
    options.shards = app::within("shards", *shards, 0, kMostShards);
  const std::chrono::duration<double> timeout(
      app::within("timeout", absl::GetFlag(FLAGS_timeout), 0.1, 86400));
  options.group = dp::ProcessGroup::from_environment(
      {.timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout)});
  return options;
}

}  // namespace tutti::trainer
