#include "tutti/asr/internal/training/train_job.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <cstddef>
#include <iostream>
#include <vector>

#include "tutti/asr/internal/data/synthetic.h"
#include "tutti/asr/internal/inference/pipeline.h"
#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/training/first_hearing.h"
#include "tutti/asr/internal/training/preparation.h"
#include "tutti/asr/internal/training/speech_task.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/job/ranks.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

void use_synthetic_speech(trainer::Run& run, TrainJob& job) {
  const fs::path folder = run.folder() / "speech";
  LOG(INFO) << "No --train was given, so the speech is synthetic: digits spoken by flite";
  job.train = folder / "train.jsonl";
  job.valid = folder / "valid.jsonl";
  job::on_first_rank(run.group(), [&] {
    // That file is written last, so a resumed run that has it has everything.
    if (!fs::exists(job.valid)) synthesize_digits(job.flite, folder);
  });
}

void log_model(Recognizer& recognizer) {
  LOG(INFO) << "Model: a Conformer with "
            << (recognizer.config().head == HeadKind::kCtc ? "CTC" : "a transducer") << " and "
            << io::count_parameters(*recognizer.model()) << " parameters";
}

void print_results(const Prepared& data, const Score& score, const fs::path& folder,
                   Recognizer& recognizer) {
  if (!data.valid.empty()) std::cout << score.summary();
  std::vector<Utterance> shown;
  for (size_t i = 0; i < data.valid.size(); i += 1 + data.valid.size() / 5) {
    shown.push_back(data.valid[i]);
  }
  transcribe(recognizer, shown, SearchOptions(), [&](size_t i, const Transcript& transcript) {
    std::cout << "  said:  " << shown[i].text << "\n  heard: " << transcript.text() << "\n";
    return true;
  });
  std::cout << "To transcribe a file:\n  " << app::command_for("asr", "transcribe")
            << " --model=" << app::shell_word(folder) << " "
            << app::shell_word((shown.empty() ? data.train.clips : shown)[0].audio) << "\n";
}

}  // namespace

void run_train_job(TrainJob job, const trainer::RunOptions& options) {
  trainer::Run run("asr", options);
  const bool synthetic = job.train.empty();
  Prepared data;
  job::on_every_rank(run.group(), [&] {
    if (!job.init.empty()) data.init.emplace(job.init);
  });
  // The released trainer turned a Parakeet into a model of ours, and its runs resume as that.
  data.stays_parakeet =
      !data.init || !run.recorded("--accumulate", INT64_MAX) || run.recorded(kParakeetSetting, 1);
  if (synthetic) use_synthetic_speech(run, job);
  job::on_every_rank(run.group(), [&] { prepare(job, data); });

  Recognizer recognizer(
      data.config, run.placement(),
      {.precision = options.precision,
       .model = {job.recipe.masks, job.recipe.train_layers, data.init.has_value()},
       .group = run.group(),
       .shards = run.shards(),
       // It would copy a large model.
       .self_check = !data.init});
  job::on_every_rank(run.group(), [&] {
    if (data.init) data.init->load(recognizer.model(), data.keeps_head);
    if (data.stays_parakeet) data.init->freeze_absent(recognizer.model());
  });
  run.log_devices(recognizer.devices());
  log_model(recognizer);

  job::on_every_rank(run.group(), [&] {
    hear_first(recognizer, job.recipe, data.stays_parakeet, run.group().rank() == 0, data.train);
  });
  SpeechTask task(recognizer, data.train, data.valid, job, options,
                  data.stays_parakeet ? &*data.init : nullptr);
  run.train(task, job.recipe.epochs);
  const Score score = task.score();
  job::on_first_rank(run.group(), [&] {
    if (synthetic) std::cout << "On synthetic speech, in unseen strings:\n";
    print_results(data, score, run.folder(), recognizer);
  });
}

}  // namespace tutti::asr::internal
