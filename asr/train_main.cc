#include <absl/flags/flag.h>
#include <absl/strings/str_cat.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/cpp/runfiles/runfiles.h"
#include "tutti/asr/internal/train_job.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/train/precision.h"
#include "tutti/train/program.h"

ABSL_FLAG(std::string, train, "",
          "JSON Lines manifest of the training clips. Without it, digits are synthesised.");
ABSL_FLAG(std::string, valid, "",
          "Manifest of the clips to measure the WER on. By default, 5% of --train is held out.");
ABSL_FLAG(std::string, out, "",
          "The model folder to write, absent or empty. By default, a new one under runs/.");
ABSL_FLAG(std::string, devices, "auto",
          "Where the replicas go: auto, cpu, 2xcpu, cuda:all, cuda:0,cuda:1, sim:0,sim:1, ...");
ABSL_FLAG(std::string, preset, "",
          "The model's size and recipe: tiny (the default with --train) or demo (without).");
ABSL_FLAG(std::optional<int64_t>, epochs, std::nullopt, "Overrides the preset's passes.");
ABSL_FLAG(std::optional<int64_t>, batch_size, std::nullopt,
          "Overrides the preset's clips in a step, counted over all replicas and processes.");
ABSL_FLAG(std::optional<double>, learning_rate, std::nullopt, "Overrides the preset's peak rate.");
ABSL_FLAG(std::optional<double>, dropout, std::nullopt, "Overrides the preset's; 0 turns it off.");
ABSL_FLAG(bool, augment, true, "Masks random bands and frames; --noaugment turns it off.");
ABSL_FLAG(std::string, tokens, "auto",
          "characters, words, or auto: words if the texts have a small, closed vocabulary.");
ABSL_FLAG(std::optional<int64_t>, sample_rate, std::nullopt,
          "The rate that the model hears, in Hz. By default 16000, or 8000 for narrower clips.");
ABSL_FLAG(std::string, precision, "fp32", "fp32, or bf16 for autocast.");
ABSL_FLAG(uint64_t, seed, 0, "Fixes the first weights, the batches, dropout and the masks.");
ABSL_FLAG(int64_t, log_every, 0, "Logs the loss of every so many steps; 0 for none.");
ABSL_FLAG(double, timeout, 300, "Seconds to wait for the job's other processes before failing.");

namespace {

namespace asr = tutti::asr::internal;
namespace train = tutti::train;

constexpr const char* kUsage =
    "Trains a Conformer speech recogniser on any number of devices and processes.\n\n"
    "Usage: train [--train=MANIFEST [--valid=MANIFEST]] [--out=DIR] [--devices=SPEC]";

template <typename T>
T within(const char* flag, T value, double least, double most) {
  if (value >= least && value <= most) return value;
  throw std::invalid_argument(
      absl::StrCat("--", flag, " is ", value, "; it must be from ", least, " to ", most));
}

std::filesystem::path find_flite(const char* argv0) {
  using bazel::tools::cpp::runfiles::Runfiles;
  const std::unique_ptr<Runfiles> runfiles(Runfiles::Create(argv0));
  const std::filesystem::path flite = runfiles ? runfiles->Rlocation("flite/flite") : "";
  if (std::filesystem::exists(flite)) return flite;
  throw std::runtime_error("flite is not among this program's runfiles: give --train");
}

asr::Recipe recipe_from_flags(bool synthetic) {
  const std::string name = absl::GetFlag(FLAGS_preset);
  asr::Recipe r = asr::preset(!name.empty() ? name : synthetic ? "demo" : "tiny");
  r.epochs = within("epochs", absl::GetFlag(FLAGS_epochs).value_or(r.epochs), 1, 100000);
  r.batch_size =
      within("batch_size", absl::GetFlag(FLAGS_batch_size).value_or(r.batch_size), 1, 100000);
  r.learning_rate =
      within("learning_rate", absl::GetFlag(FLAGS_learning_rate).value_or(r.learning_rate), 0, 1);
  r.encoder.dropout =
      within("dropout", absl::GetFlag(FLAGS_dropout).value_or(r.encoder.dropout), 0, 0.9);
  r.augment = absl::GetFlag(FLAGS_augment);
  return r;
}

asr::TrainJob job_from_flags(const char* argv0) {
  asr::TrainJob job;
  job.train = train::user_path(absl::GetFlag(FLAGS_train));
  job.valid = train::user_path(absl::GetFlag(FLAGS_valid));
  if (job.train.empty() && !job.valid.empty()) throw std::invalid_argument("--valid needs --train");
  job.out = train::user_path(absl::GetFlag(FLAGS_out));
  if (job.train.empty()) job.flite = find_flite(argv0);
  job.devices = absl::GetFlag(FLAGS_devices);
  job.recipe = recipe_from_flags(job.train.empty());
  if (const std::string tokens = absl::GetFlag(FLAGS_tokens); tokens != "auto") {
    job.tokens = asr::parse_token_kind(tokens);
  }
  if (const auto rate = absl::GetFlag(FLAGS_sample_rate)) {
    job.sample_rate = within("sample_rate", *rate, 4000, 48000);
  }
  job.precision = train::parse_precision(absl::GetFlag(FLAGS_precision));
  job.seed = absl::GetFlag(FLAGS_seed);
  job.log_every = within("log_every", absl::GetFlag(FLAGS_log_every), 0, 100000);
  return job;
}

}  // namespace

int main(int argc, char** argv) {
  return train::run_main(argc, argv, kUsage, [&](const std::vector<std::string>& arguments) {
    if (!arguments.empty()) {
      throw std::invalid_argument("unexpected argument '" + arguments[0] + "': see --help");
    }
    const asr::TrainJob job = job_from_flags(argv[0]);
    const std::chrono::duration<double> timeout(
        within("timeout", absl::GetFlag(FLAGS_timeout), 0.1, 86400));
    asr::run_train_job(job,
                       tutti::dp::ProcessGroup::from_environment(
                           {.timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout)}));
  });
}
