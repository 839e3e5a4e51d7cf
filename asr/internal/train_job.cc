#include "tutti/asr/internal/train_job.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <torch/utils.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/corpus.h"
#include "tutti/asr/internal/manifest.h"
#include "tutti/asr/internal/model_files.h"
#include "tutti/asr/internal/recognizer.h"
#include "tutti/asr/internal/synthetic.h"
#include "tutti/asr/internal/trainer.h"
#include "tutti/device/policy.h"
#include "tutti/train/logging.h"
#include "tutti/train/metrics.h"
#include "tutti/train/model_folder.h"
#include "tutti/train/ranks.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

struct Data {
  ModelConfig config;
  std::vector<Clip> train;
  std::vector<Clip> valid;
  // A file to suggest transcribing.
  fs::path example;
};

std::string describe(const std::vector<Clip>& clips, const ModelConfig& config) {
  const std::vector<int64_t> lengths = lengths_of(clips);
  const double samples = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  return absl::StrFormat("%d clips (%.1f minutes)", clips.size(),
                         samples / config.sample_rate / 60);
}

void drop_and_report_unalignable(const fs::path& manifest, Data& data) {
  std::vector<int64_t> lines = drop_unalignable(data.config, data.train);
  if (data.train.empty()) {
    throw std::runtime_error(manifest.string() + ": every clip is too short for its text");
  }
  if (lines.empty()) return;
  const size_t count = lines.size();
  lines.resize(std::min<size_t>(count, 20));
  LOG(WARNING) << manifest.string() << ": left out " << count << " of " << count + data.train.size()
               << " clips, which are too short for their texts; see line "
               << absl::StrJoin(lines, ", ") << (count > lines.size() ? " and more" : "");
}

Data load_data(const TrainJob& job, const fs::path& train, const fs::path& valid) {
  const std::vector<Utterance> listed = read_manifest(train);
  const std::vector<Utterance> valid_listed =
      valid.empty() ? std::vector<Utterance>() : read_manifest(valid);
  std::vector<std::string> texts;
  for (const Utterance& utterance : listed) texts.push_back(utterance.text);
  const Tokens tokens = Tokens::of_texts(job.tokens.value_or(suitable_token_kind(texts)), texts);
  if (tokens.symbols().empty()) throw std::runtime_error(train.string() + ": every text is empty");
  const int64_t rate = job.sample_rate ? *job.sample_rate : suitable_sample_rate(listed);

  Data data{.config = ModelConfig::for_rate(rate, job.recipe.encoder, tokens),
            .train = load_clips(train, listed, rate),
            .valid = load_clips(valid, valid_listed, rate),
            .example = (valid.empty() ? listed : valid_listed).front().audio};
  if (valid.empty()) data.valid = hold_out(data.train);
  drop_and_report_unalignable(train, data);
  LOG(INFO) << "Training on " << describe(data.train, data.config) << " at " << rate << " Hz, with "
            << tokens.symbols().size() << " " << token_kind_name(tokens.kind()) << " as tokens";
  if (data.valid.empty()) {
    LOG(WARNING) << "too few clips to hold any out: give --valid to measure the WER";
  } else {
    LOG(INFO) << "Validating on " << describe(data.valid, data.config)
              << (valid.empty() ? " held out from --train" : "");
  }
  return data;
}

// Ranks that disagreed on the batches would wait for each other until the time-out.
void check_ranks_agree(const TrainJob& job, const Data& data, const dp::ProcessGroup& group) {
  const std::vector<std::string> plans = group.all_gather(
      absl::StrCat(describe(data.train, data.config), ", ", data.valid.size(), " to validate, ",
                   job.recipe.epochs, " epochs, batches of ", job.recipe.batch_size,
                   ", learning rate ", job.recipe.learning_rate, ", seed ", job.seed));
  for (size_t rank = 1; rank < plans.size(); ++rank) {
    if (plans[rank] == plans[0]) continue;
    throw std::runtime_error(absl::StrCat("every rank needs the same flags and data: rank 0 has ",
                                          plans[0], "; rank ", rank, " has ", plans[rank]));
  }
}

fs::path open_folder(const TrainJob& job, const dp::ProcessGroup& group) {
  return train::on_first_rank(group, [&] {
    const fs::path folder = job.out.empty() ? train::create_run_folder("asr") : job.out;
    train::create_output_folder(folder);
    train::log_to_file(folder / "train.log");
    LOG(INFO) << "Writing to " << folder.string();
    return fs::absolute(folder).string();
  });
}

void log_model(Recognizer& recognizer, const device::Placement& placement, int64_t ranks) {
  int64_t parameters = 0;
  for (const at::Tensor& tensor : recognizer.model()->parameters()) parameters += tensor.numel();
  LOG(INFO) << "Devices: " << absl::StrJoin(recognizer.devices(), ", ", absl::StreamFormatter())
            << (ranks > 1 ? absl::StrCat(" on rank 0 of ", ranks) : "") << " (" << placement.reason
            << ")";
  LOG(INFO) << "Model: a Conformer with CTC and " << parameters << " parameters";
}

// Returns the last epoch's errors.
WordErrors train_and_record(const TrainJob& job, const Data& data, const fs::path& folder,
                            Recognizer& recognizer, const dp::ProcessGroup& group) {
  using Clock = std::chrono::steady_clock;
  WordErrors errors;
  Clock::time_point start = Clock::now();
  const auto after_step = [&](int64_t step, const at::Tensor& loss) {
    if (job.log_every == 0 || step % job.log_every != 0) return;
    LOG(INFO) << absl::StrFormat("Step %d: loss %.9g", step, loss.item<double>());
  };
  const auto after_epoch = [&](int64_t epoch, double loss) {
    errors = evaluate(recognizer, data.valid, group);
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    start = Clock::now();
    train::Json record = {{"epoch", epoch}, {"train_loss", loss}, {"seconds", seconds}};
    std::string line = absl::StrFormat("Epoch %d/%d: loss %.4f", epoch, job.recipe.epochs, loss);
    if (!data.valid.empty()) {
      record["valid_wer"] = errors.percent();
      absl::StrAppendFormat(&line, ", WER %.2f%%", errors.percent());
    }
    LOG(INFO) << line << absl::StrFormat(", %.1f s", seconds);
    train::on_every_rank(group, [&] {
      if (group.rank() == 0) train::append_metrics(folder, record);
    });
  };
  fit(recognizer, data.train,
      {.recipe = job.recipe,
       .seed = job.seed,
       .group = group,
       .after_step = after_step,
       .after_epoch = after_epoch});
  return errors;
}

// For a command that the user may paste into a shell.
std::string shell_word(const fs::path& path) {
  const std::string text = fs::absolute(path).string();
  const bool plain = std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-").find(c) != std::string_view::npos;
  });
  return plain ? text : "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

void print_results(const Data& data, bool synthetic, const WordErrors& errors,
                   const fs::path& folder, Recognizer& recognizer) {
  if (!data.valid.empty()) {
    std::cout << absl::StrFormat("WER: %.2f%% (%d errors in %d words%s)\n", errors.percent(),
                                 errors.errors, errors.words,
                                 synthetic ? " of synthetic speech, in unseen strings" : "");
  }
  std::vector<Clip> shown;
  for (size_t i = 0; i < data.valid.size(); i += 1 + data.valid.size() / 5) {
    shown.push_back(data.valid[i]);
  }
  const std::vector<std::string> texts = recognizer.transcribe(shown);
  for (size_t i = 0; i < shown.size(); ++i) {
    std::cout << "  said:  " << shown[i].text << "\n  heard: " << texts[i] << "\n";
  }
  std::cout << "To transcribe a file:\n  ./bazelw run //asr:transcribe -- --model="
            << shell_word(folder) << " " << shell_word(data.example) << "\n";
}

}  // namespace

void run_train_job(const TrainJob& job, const dp::ProcessGroup& group) {
  if (group.rank() != 0) train::log_errors_only();
  const bool synthetic = job.train.empty();
  device::Placement placement;
  train::on_every_rank(group, [&] {
    placement = device::select(job.devices);
    if (group.rank() == 0) train::check_output_folder(job.out);
  });

  // Real data is read first, so that a bad manifest leaves no folder behind.
  fs::path folder;
  if (synthetic) {
    folder = open_folder(job, group);
    LOG(INFO) << "No --train was given, so the speech is synthetic: digits spoken by flite";
    train::on_every_rank(group, [&] {
      if (group.rank() == 0) synthesize_digits(job.flite, folder / "speech");
    });
  }
  Data data;
  train::on_every_rank(group, [&] {
    data = synthetic ? load_data(job, folder / "speech/train.jsonl", folder / "speech/valid.jsonl")
                     : load_data(job, job.train, job.valid);
  });
  check_ranks_agree(job, data, group);

  torch::manual_seed(job.seed);
  Recognizer recognizer(
      data.config, placement,
      {.precision = job.precision, .augment = job.recipe.augment, .group = group});
  log_model(recognizer, placement, group.size());
  if (!synthetic) folder = open_folder(job, group);

  const WordErrors errors = train_and_record(job, data, folder, recognizer, group);
  train::on_every_rank(group, [&] {
    if (group.rank() != 0) return;
    save_model(folder, data.config, recognizer.model());
    print_results(data, synthetic, errors, folder, recognizer);
  });
}

}  // namespace tutti::asr::internal
