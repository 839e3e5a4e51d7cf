#include "tutti/asr/internal/training/speech_task.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cstddef>
#include <cstring>
#include <string>

#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/asr/internal/inference/evaluation.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/internal/app/chart.h"
#include "tutti/internal/io/digest.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/schedule.h"

namespace tutti::asr::internal {
namespace {

std::string audio_digest(const std::vector<Utterance>& clips) {
  io::Digest digest;
  for (const Utterance& clip : clips) {
    digest.add(absl::StrFormat("%08x %.6f %.6f", clip.fingerprint->checksum(), clip.offset_seconds,
                               clip.duration_seconds.value_or(-1)));
    if (clip.channel) digest.add(absl::StrFormat("channel %d", *clip.channel));
  }
  return digest.of("clips");
}

torch::nn::Module learning_part(const SpeechModel& model, int64_t layers) {
  torch::nn::Module part;
  const auto blocks = model->blocks->children();
  for (size_t i = blocks.size() - layers; i < blocks.size(); ++i)
    part.register_module(absl::StrCat("block", i), blocks[i]);
  part.register_module("head", model->head);
  return part;
}

std::string frozen_digest(const SpeechModel& model) {
  io::Digest digest;
  for (const at::Tensor& parameter : model->encoder->parameters()) {
    if (parameter.requires_grad()) continue;
    const at::Tensor values = parameter.cpu().contiguous();
    digest.add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return digest.of("frozen tensors");
}

}  // namespace

SpeechTask::SpeechTask(Recognizer& recognizer, const TrainingSet& set,
                       const std::vector<Utterance>& valid, const TrainJob& job,
                       const trainer::RunOptions& options, const ModelFolder* parakeet)
    : recognizer_(recognizer),
      set_(set),
      valid_(valid),
      recipe_(job.recipe),
      fine_tunes_(!job.init.empty()),
      fits_faster_(fits_faster(set, recognizer.config(), recipe_)),
      options_(options),
      parakeet_(parakeet),
      stored_(recipe_.train_layers ? learning_part(recognizer.model(), *recipe_.train_layers)
                                   : stored_part(recognizer.model())),
      frozen_(recipe_.train_layers ? frozen_digest(recognizer.model()) : ""),
      optimizer_(recognizer.parallel(), {.weight_decay = recipe_.weight_decay,
                                         .epsilon = recipe_.epsilon,
                                         .max_gradient_norm = recipe_.max_gradient_norm}) {}

io::Json SpeechTask::plan() const {
  const ModelConfig& config = recognizer_.config();
  // Paths are left out, so that a corpus may move.
  io::Digest clips, valid, symbols;
  for (size_t i = 0; i < set_.clips.size(); ++i) {
    clips.add(absl::StrCat(set_.sizes[i].samples, " ", set_.clips[i].text));
  }
  for (const Utterance& clip : valid_) valid.add(clip.text);
  for (const std::string& symbol : config.tokens.symbols()) symbols.add(symbol);
  io::Json plan = to_json(config);
  plan["tokens"] = symbols.of(token_kind_name(config.tokens.kind()));
  plan.update({{"--init", fine_tunes_},
               {"--train", clips.of("clips")},
               {"--valid", valid.of("clips")},
               // Fields of their own, since checkpoints of version 1 lack them.
               {"--train audio", audio_digest(set_.clips)},
               {"--valid audio", audio_digest(valid_)},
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
  if (parakeet_ != nullptr) plan[kParakeetSetting] = 1;
  if (recipe_.train_layers)
    plan.update({{"--train_layers", *recipe_.train_layers}, {"--init weights", frozen_}});
  return plan;
}

void SpeechTask::add_to(train::Checkpoints& checkpoints) {
  optimizer_.add_to(checkpoints.add("model", stored_));
}

int64_t SpeechTask::begin_epoch(int64_t epoch) {
  if (!held_) held_ = recognizer_.parallel().hold_weights();
  return loader_
      .emplace(set_, fits_faster_, recognizer_.config(), recipe_, options_.seed, epoch,
               options_.group, recognizer_.shards())
      .steps();
}

trainer::StepResult SpeechTask::step(const trainer::Step& step) {
  const trainer::WarmupCosine schedule{.peak = recipe_.learning_rate, .warmup = recipe_.warmup};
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
  job::on_every_rank(
      group, [&] { part = evaluate(recognizer_, share, {.show_progress = group.rank() == 0}); });
  score_.emplace();
  for (const std::string& bytes : group.all_gather({reinterpret_cast<char*>(&part), sizeof part})) {
    std::memcpy(&part, bytes.data(), sizeof part);
    *score_ += part;
  }
  return *score_;
}

io::Json SpeechTask::validate() {
  if (valid_.empty()) return io::Json::object();
  const Score errors = score();
  return {{"valid_wer", errors.wer()}, {"valid_cer", errors.cer()}};
}

void SpeechTask::save(const std::filesystem::path& folder, const io::Json& history) {
  if (parakeet_ != nullptr) {
    parakeet_->save_like(folder, recognizer_.model());
  } else {
    save_model(folder, recognizer_.config(), recognizer_.model());
  }
  if (history.empty()) return;
  const std::string picture = app::draw_charts(
      {{"Training loss for each token", {app::series_of(history, "train_loss")}, true},
       {"Validation WER (%)", {app::series_of(history, "valid_wer")}}});
  io::write_file(folder / "curves.svg", {picture});
}

}  // namespace tutti::asr::internal
