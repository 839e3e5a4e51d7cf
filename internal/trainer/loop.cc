#include "tutti/internal/trainer/loop.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/job/settings.h"
#include "tutti/internal/trainer/random.h"

namespace tutti::trainer {
namespace {

namespace fs = std::filesystem;

// Reading the loss waits for the device.
constexpr int64_t kStepsBetweenReadings = 25;

// With this, the seed and the step number are the whole random state.
void seed_step(uint64_t seed, int64_t step) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(random_stream(seed, Purpose::kStep, step)());
}

std::string describe(const io::Json& record, int64_t epochs) {
  std::string line = absl::StrFormat("Epoch %d/%d: loss %.4f", record["epoch"].get<int64_t>(),
                                     epochs, record["train_loss"].get<double>());
  for (const auto& [key, label] : {std::pair("valid_wer", "WER"), {"valid_accuracy", "accuracy"}}) {
    if (!record.contains(key)) continue;
    absl::StrAppendFormat(&line, ", %s %.2f%%", label, record[key].get<double>());
  }
  return line + absl::StrFormat(", %.1f s", record["seconds"].get<double>());
}

}  // namespace

Loop::Loop(Task& task, int64_t epochs, const RunOptions& options, train::Checkpoints checkpoints)
    : task_(task),
      epochs_(epochs),
      options_(options),
      checkpoints_(std::move(checkpoints)),
      totals_(at::zeros({2}, at::kDouble)) {
  job::check_ranks_agree(options.group, {{"--epochs", std::to_string(epochs)}});
  task.add_to(checkpoints_);
  checkpoints_.add("progress", progress_);
  const train::Position at = checkpoints_.resume();
  if (!progress_.empty()) {
    io::about_file(io::checkpoint_path(options.out, at.step), [&] { resume(at); });
  } else if (options.resume) {
    LOG(INFO) << "There is no checkpoint to resume from, so the run starts afresh";
  }
}

void Loop::resume(const train::Position& at) {
  epoch_ = at.epoch + 1;
  index_ = at.batch;
  step_ = at.step;
  const io::JsonFields progress(io::parse_json(progress_));
  seconds_ = progress.number("seconds", 0, 1e12);
  totals_[0] = progress.number("loss_sum", -1e300, 1e300);
  totals_[1] = progress.number("skipped_steps", 0, 1e300);
  history_ = progress["history"];
  if (const int64_t begun = epoch_ - (index_ == 0 ? 1 : 0); begun > epochs_) {
    throw std::runtime_error(
        absl::StrCat("it has reached epoch ", begun, ": give at least that as --epochs"));
  }
  LOG(INFO) << "Resuming after step " << step_ << ", with " << epoch_ - 1 << " of " << epochs_
            << " epochs done";
}

io::Json Loop::run(const fs::path& folder) {
  folder_ = folder;
  const app::StopSignals signals;
  counted_ = saved_ = Clock::now();
  // A run may have been killed between its last checkpoint and its results.
  if (step_ > 0) save_results();
  while (epoch_ <= epochs_) {
    train_epoch();
    end_epoch();
  }
  // One may have come during the last save, and a search has long work left.
  stop_if(ask_ranks().signal);
  return history_;
}

void Loop::train_epoch() {
  const int64_t steps = task_.begin_epoch(epoch_);
  app::Progress progress(absl::StrCat("Epoch ", epoch_, "/", epochs_), steps,
                         {.visible = options_.group.rank() == 0, .done = index_});
  while (index_ < steps) {
    seed_step(options_.seed, step_);
    const auto [loss, skipped] =
        task_.step({.epoch = epoch_,
                    .index = index_,
                    .progress = (epoch_ - 1 + (index_ + 0.5) / steps) / epochs_,
                    .number = step_});
    totals_ = totals_.to(loss.device()) +
              at::stack({loss.masked_fill(skipped, 0).to(at::kDouble), skipped.to(at::kDouble)});
    ++index_;
    ++step_;
    if (options_.log_every > 0 && step_ % options_.log_every == 0) {
      LOG(INFO) << absl::StrFormat("Step %d: loss %.9g", step_, loss.item<double>());
    }
    if (step_ % kStepsBetweenReadings == 0) {
      progress.set_note(absl::StrFormat("loss %.3f", loss.item<double>()));
    }
    progress.advance();
    const Verdict verdict = ask_ranks();
    stop_if(verdict.signal);
    if (verdict.save) save_checkpoint();
  }
}

void Loop::end_epoch() {
  const auto skipped = totals_[1].item<int64_t>();
  if (skipped == index_) {
    throw std::runtime_error(absl::StrCat("no step of epoch ", epoch_,
                                          " had a finite loss: try a lower --learning_rate"));
  }
  io::Json record = task_.validate();
  stop_if(ask_ranks().signal);
  count_time();
  record["epoch"] = epoch_;
  record["train_loss"] = totals_[0].item<double>() / (index_ - skipped);
  record["skipped_steps"] = skipped;
  record["seconds"] = std::exchange(seconds_, 0);
  if (skipped > 0) {
    LOG(WARNING) << "skipped " << skipped << " of " << index_
                 << " steps, whose loss or gradient was not finite";
  }
  LOG(INFO) << describe(record, epochs_);
  history_.push_back(std::move(record));
  ++epoch_;
  index_ = 0;
  totals_.zero_();
  save_checkpoint();
  save_results();
}

Loop::Verdict Loop::ask_ranks() const {
  const bool due =
      std::chrono::duration<double>(Clock::now() - saved_).count() >= options_.checkpoint_seconds;
  const std::string own = {static_cast<char>(app::StopSignals::received()), static_cast<char>(due)};
  Verdict verdict;
  for (const std::string& wish : options_.group.all_gather(own)) {
    verdict.signal = std::max<int>(verdict.signal, static_cast<unsigned char>(wish[0]));
    verdict.save = verdict.save || wish[1] != 0;
  }
  return verdict;
}

void Loop::stop_if(int signal) {
  if (signal == 0) return;
  save_checkpoint();
  save_results();
  throw app::Stopped(signal,
                     absl::StrCat("Stopped after step ", step_, ". To continue, run again with ",
                                  "--resume --out=", app::shell_word(folder_)));
}

void Loop::save_checkpoint() {
  count_time();
  progress_ = io::Json{
      {"seconds", seconds_},
      {"loss_sum", totals_[0].item<double>()},
      {"skipped_steps", totals_[1].item<int64_t>()},
      {"history",
       history_}}.dump();
  checkpoints_.save({.epoch = epoch_ - 1, .batch = index_, .step = step_});
  saved_ = Clock::now();
}

void Loop::save_results() {
  job::on_first_rank(options_.group, [&] {
    task_.save(folder_, history_);
    std::string lines;
    for (const io::Json& record : history_) lines += record.dump() + "\n";
    io::write_file(folder_ / "metrics.jsonl", {lines});
  });
}

void Loop::count_time() {
  const Clock::time_point now = Clock::now();
  seconds_ += std::chrono::duration<double>(now - std::exchange(counted_, now)).count();
}

}  // namespace tutti::trainer
