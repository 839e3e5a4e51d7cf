#include "tutti/asr/internal/speech_task.h"

#include <absl/strings/str_cat.h>

#include <cstddef>
#include <cstring>
#include <string>

#include "tutti/asr/internal/model_files.h"
#include "tutti/asr/internal/transcriber.h"
#include "tutti/train/chart.h"
#include "tutti/train/digest.h"
#include "tutti/train/files.h"
#include "tutti/train/model_folder.h"
#include "tutti/train/ranks.h"
#include "tutti/train/schedule.h"

namespace tutti::asr::internal {

SpeechTask::SpeechTask(Recognizer& recognizer, const TrainingSet& set,
                       const std::vector<Utterance>& valid, const Recipe& recipe,
                       const train::RunOptions& options)
    : recognizer_(recognizer),
      set_(set),
      valid_(valid),
      recipe_(recipe),
      options_(options),
      optimizer_(
          train::state_of(*recognizer.model()),
          {.weight_decay = recipe.weight_decay, .max_gradient_norm = recipe.max_gradient_norm}) {}

train::Json SpeechTask::plan() const {
  const ModelConfig& config = recognizer_.config();
  // Paths are left out, so that a corpus may move.
  train::Digest clips, valid, symbols;
  for (size_t i = 0; i < set_.clips.size(); ++i) {
    clips.add(absl::StrCat(set_.sizes[i].samples, " ", set_.clips[i].text));
  }
  for (const Utterance& clip : valid_) valid.add(clip.text);
  for (const std::string& symbol : config.tokens.symbols()) symbols.add(symbol);
  train::Json plan = to_json(config);
  plan["tokens"] = symbols.of(token_kind_name(config.tokens.kind()));
  plan.update({{"--init", recipe_.fine_tunes},
               {"--train", clips.of("clips")},
               {"--valid", valid.of("clips")},
               {"--batch_size", recipe_.batch_size},
               {"--batch_seconds", recipe_.batch_seconds},
               {"--accumulate", recipe_.accumulate},
               {"--learning_rate", recipe_.learning_rate},
               {"--warmup", recipe_.warmup},
               {"--weight_decay", recipe_.weight_decay},
               {"--max_gradient_norm", recipe_.max_gradient_norm},
               {"--dropout", config.encoder.dropout},
               {"--augment", recipe_.masks.has_value()},
               {"--speed_perturbation", recipe_.speed_perturbation}});
  return plan;
}

train::NamedTensors SpeechTask::state() {
  train::NamedTensors state = stored_state(recognizer_.model());
  state.merge(optimizer_.state("optimizer."));
  return state;
}

int64_t SpeechTask::begin_epoch(int64_t epoch) {
  return loader_.emplace(set_, recognizer_.config(), recipe_, options_.seed, epoch, options_.group)
      .steps();
}

train::StepResult SpeechTask::step(const train::Step& step) {
  const train::WarmupCosine schedule{.peak = recipe_.learning_rate, .warmup = recipe_.warmup};
  const at::Tensor loss = recognizer_.backward(loader_->take(step.index));
  score_.reset();
  return {loss, optimizer_.step(schedule.at(step.progress), loss)};
}

Score SpeechTask::score() {
  if (score_) return *score_;
  const dp::ProcessGroup& group = options_.group;
  std::vector<Utterance> share;
  for (size_t i = group.rank(); i < valid_.size(); i += group.size()) share.push_back(valid_[i]);
  Score part;
  train::on_every_rank(
      group, [&] { part = evaluate(recognizer_, share, {.show_progress = group.rank() == 0}); });
  score_.emplace();
  for (const std::string& bytes : group.all_gather({reinterpret_cast<char*>(&part), sizeof part})) {
    std::memcpy(&part, bytes.data(), sizeof part);
    *score_ += part;
  }
  return *score_;
}

train::Json SpeechTask::validate() {
  if (valid_.empty()) return train::Json::object();
  const Score errors = score();
  return {{"valid_wer", errors.wer()}, {"valid_cer", errors.cer()}};
}

void SpeechTask::save(const std::filesystem::path& folder, const train::Json& history) {
  save_model(folder, recognizer_.config(), recognizer_.model());
  if (history.empty()) return;
  const std::string picture = train::draw_charts(
      {{"Training loss for each token", {train::series_of(history, "train_loss")}, true},
       {"Validation WER (%)", {train::series_of(history, "valid_wer")}}});
  train::write_file(folder / "curves.svg", {picture});
}

}  // namespace tutti::asr::internal
