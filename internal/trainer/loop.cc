#include "tutti/internal/trainer/loop.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/gather_state.h"
#include "tutti/internal/trainer/random.h"

namespace tutti::trainer {
namespace {

namespace fs = std::filesystem;

// Reading the loss waits for the device.
constexpr int64_t kStepsBetweenReadings = 25;
constexpr int64_t kMostSteps = int64_t{1} << 52;

// Throws if a field of `theirs` is otherwise in `ours`. The error has every such field, since one
// flag may change the defaults of others.
void check_same_plan(const io::Json& theirs, const io::Json& ours, const std::string& they,
                     const std::string& we) {
  std::vector<std::string> differences;
  for (const auto& [key, value] : theirs.items()) {
    const io::Json own = ours.value(key, io::Json());
    if (own == value) continue;
    differences.push_back(absl::StrCat("has ", key, " ", value.dump(), ", but ", we, " has ",
                                       own.is_null() ? "none" : own.dump()));
  }
  if (differences.empty()) return;
  throw std::runtime_error(absl::StrCat(they, " ", absl::StrJoin(differences, "; it "),
                                        ": give the same flags and data"));
}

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

Loop::Loop(Task& task, int64_t epochs, const RunOptions& options)
    : task_(task),
      epochs_(epochs),
      options_(options),
      plan_(task.plan()),
      totals_(at::zeros({2}, at::kDouble)) {
  plan_["--seed"] = options.seed;
  plan_["--shards"] = options.shards.value_or(0);
  // Ranks that disagreed on the batches would wait for each other until the time-out.
  io::Json all = plan_;
  all["--epochs"] = epochs;
  all["--resume"] = options.resume;
  const std::vector<std::string> plans = options.group.all_gather(all.dump());
  for (size_t rank = 1; rank < plans.size(); ++rank) {
    check_same_plan(io::parse_json(plans[0]), io::parse_json(plans[rank]), "rank 0",
                    absl::StrCat("rank ", rank));
  }
}

void Loop::resume(const fs::path& folder) {
  const std::string name = job::from_first_rank(options_.group, [&] {
    const std::vector<fs::path> saved = io::list_checkpoints(folder);
    return saved.empty() ? std::string() : saved[0].filename().string();
  });
  if (name.empty()) {
    LOG(INFO) << "There is no checkpoint to resume from, so the run starts afresh";
    return;
  }
  job::on_every_rank(options_.group, [&] { load(folder / name); });
  LOG(INFO) << "Resuming after step " << step_ << ", with " << epoch_ - 1 << " of " << epochs_
            << " epochs done";
}

void Loop::load(const fs::path& path) {
  io::Checkpoint checkpoint = io::read_checkpoint(path);
  const io::JsonFields record(checkpoint.record);
  check_same_plan(record["plan"], plan_, path.string(), "this run");
  epoch_ = record.integer("epoch", 1, kMostSteps);
  index_ = record.integer("index", 0, kMostSteps);
  step_ = record.integer("step", 0, kMostSteps);
  seconds_ = record.number("seconds", 0, 1e12);
  totals_[0] = record.number("loss_sum", -1e300, 1e300);
  totals_[1] = record.number("skipped_steps", 0, 1e300);
  history_ = record["history"];
  if (const int64_t begun = epoch_ - (index_ == 0 ? 1 : 0); begun > epochs_) {
    throw std::runtime_error(absl::StrCat(path.string(), " has reached epoch ", begun,
                                          ": give at least that as --epochs"));
  }
  io::restore(std::move(checkpoint.tensors), task_.state(), path);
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
  const io::NamedTensors state = gather_state(options_.group, task_.state());
  job::on_first_rank(options_.group, [&] {
    const io::Json record = {{"plan", plan_},
                             {"epoch", epoch_},
                             {"index", index_},
                             {"step", step_},
                             {"seconds", seconds_},
                             {"loss_sum", totals_[0].item<double>()},
                             {"skipped_steps", totals_[1].item<int64_t>()},
                             {"history", history_}};
    io::save_checkpoint(folder_, step_, {record, state});
  });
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
