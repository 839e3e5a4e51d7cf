#include <absl/flags/flag.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/cpp/runfiles/runfiles.h"
#include "tutti/asr/internal/training/train_job.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/flags.h"

ABSL_FLAG(std::string, train, "",
          "The corpus to train on: JSON Lines, CSV or TSV, or a LibriSpeech, LJSpeech or Kaldi "
          "folder. Without it, digits are synthesised.");
ABSL_FLAG(std::string, valid, "",
          "The corpus to measure the WER on. By default, 5% of --train is held out.");
ABSL_FLAG(std::optional<int64_t>, channel, std::nullopt,
          "The channel, counted from 0, of the clips that name none. By default, all are mixed.");
ABSL_FLAG(std::string, init, "",
          "A model folder to fine-tune. A Parakeet has a recipe of its own. Otherwise, or with "
          "--preset, the preset gives only the recipe, at a tenth of its learning rate.");
ABSL_FLAG(
    std::optional<int64_t>, train_layers, std::nullopt,
    "With --init, only the head and so many of the last blocks learn. A Parakeet's recipe has 2.");
ABSL_FLAG(std::string, preset, "",
          "The model's size and recipe: tiny (the default with --train), demo (without), an4, or "
          "the paper's S, M or L.");
ABSL_FLAG(std::string, head, "", "ctc or transducer. Overrides the preset's.");
ABSL_FLAG(std::string, tokens, "auto",
          "characters, words, pieces, a SentencePiece .model file, or auto: the preset's, or else "
          "words if the texts have a small, closed vocabulary, and otherwise characters.");
ABSL_FLAG(int64_t, vocab_size, 1024, "The most pieces to learn for --tokens=pieces.");
ABSL_FLAG(std::optional<int64_t>, sample_rate, std::nullopt,
          "The rate that the model hears, in Hz. By default 16000, or 8000 for narrower clips.");
ABSL_FLAG(std::optional<int64_t>, epochs, std::nullopt, "Overrides the preset's passes.");
ABSL_FLAG(std::optional<int64_t>, batch_size, std::nullopt,
          "The most clips in a batch, over all replicas and processes.");
ABSL_FLAG(std::optional<double>, batch_seconds, std::nullopt,
          "The most audio in a batch, padding included. Either of the two replaces both of the "
          "preset's limits.");
ABSL_FLAG(std::optional<int64_t>, accumulate, std::nullopt,
          "Overrides the preset's batches a step.");
ABSL_FLAG(std::optional<double>, learning_rate, std::nullopt, "Overrides the preset's peak rate.");
ABSL_FLAG(std::optional<double>, warmup, std::nullopt,
          "Overrides the share of the run in which the rate rises.");
ABSL_FLAG(std::optional<double>, weight_decay, std::nullopt, "Overrides the preset's, for AdamW.");
ABSL_FLAG(std::optional<double>, max_gradient_norm, std::nullopt,
          "Overrides the norm at which gradients are clipped.");
ABSL_FLAG(std::optional<double>, dropout, std::nullopt, "Overrides the preset's; 0 turns it off.");
ABSL_FLAG(std::optional<double>, speed_perturbation, std::nullopt,
          "Overrides the preset's. 0.1 plays clips at 0.9, 1 or 1.1 times their speed.");
ABSL_FLAG(bool, augment, true, "--noaugment turns off SpecAugment and speed perturbation.");

namespace {

namespace asr = tutti::asr::internal;
namespace app = tutti::app;
namespace trainer = tutti::trainer;

constexpr const char* kUsage =
    "Trains a Conformer speech recogniser on any number of devices and processes.\n\n"
    "Usage: train [--train=CORPUS [--valid=CORPUS]] [--out=DIR [--resume]] [--devices=SPEC]";

std::filesystem::path find_flite(const char* argv0) {
  using bazel::tools::cpp::runfiles::Runfiles;
  const std::unique_ptr<Runfiles> runfiles(Runfiles::Create(argv0));
  std::filesystem::path flite = runfiles ? runfiles->Rlocation("tutti_flite/flite") : "";
  if (std::filesystem::exists(flite)) return flite;
  // As in the release archive.
  if (std::filesystem::exists(app::program_folder() / "flite"))
    return app::program_folder() / "flite";
  throw std::runtime_error("flite is not among this program's runfiles: give --train");
}

asr::Recipe with_flags(asr::Recipe r) {
  using trainer::override_with;
  if (absl::GetFlag(FLAGS_batch_size) || absl::GetFlag(FLAGS_batch_seconds)) {
    r.batch_size = asr::Recipe().batch_size;
    r.batch_seconds = asr::Recipe().batch_seconds;
  }
  r.vocab_size = app::within("vocab_size", absl::GetFlag(FLAGS_vocab_size), 2, 65535);
  override_with(FLAGS_epochs, 1, 100000, r.epochs);
  override_with(FLAGS_batch_size, 1, 100000, r.batch_size);
  override_with(FLAGS_batch_seconds, 0.01, 100000, r.batch_seconds);
  override_with(FLAGS_accumulate, 1, 1000, r.accumulate);
  override_with(FLAGS_learning_rate, 0, 1, r.learning_rate);
  override_with(FLAGS_warmup, 0, 0.99, r.warmup);
  override_with(FLAGS_weight_decay, 0, 1, r.weight_decay);
  override_with(FLAGS_max_gradient_norm, 1e-6, 1e30, r.max_gradient_norm);
  override_with(FLAGS_dropout, 0, 0.9, r.encoder.dropout);
  override_with(FLAGS_speed_perturbation, 0, 0.5, r.speed_perturbation);
  if (!absl::GetFlag(FLAGS_augment)) {
    r.masks.reset();
    r.speed_perturbation = 0;
  }
  return r;
}

void choose_head_and_tokens(asr::TrainJob& job) {
  const std::string head = absl::GetFlag(FLAGS_head);
  if (head == "ctc" || head == "transducer") {
    job.head = head == "ctc" ? asr::HeadKind::kCtc : asr::HeadKind::kTransducer;
  } else if (!head.empty()) {
    throw std::invalid_argument("--head is '" + head + "'; it must be ctc or transducer");
  }
  const std::string tokens = absl::GetFlag(FLAGS_tokens);
  job.tokens = asr::parse_token_kind(tokens);
  if (tokens.ends_with(".model")) {
    job.piece_model = app::user_path(tokens);
  } else if (!job.tokens && tokens != "auto") {
    throw std::invalid_argument("--tokens is '" + tokens +
                                "'; it must be auto, characters, words, pieces or a .model file");
  }
}

asr::TrainJob job_from_flags(const char* argv0) {
  asr::TrainJob job{.train = app::user_path(absl::GetFlag(FLAGS_train)),
                    .valid = app::user_path(absl::GetFlag(FLAGS_valid)),
                    .init = app::user_path(absl::GetFlag(FLAGS_init))};
  if (job.train.empty() && !job.valid.empty()) throw std::invalid_argument("--valid needs --train");
  if (job.train.empty()) job.flite = find_flite(argv0);
  if (const auto channel = absl::GetFlag(FLAGS_channel)) {
    job.channel = app::within("channel", *channel, 0, 1023);
  }
  const std::string preset = absl::GetFlag(FLAGS_preset);
  job.recipe = asr::preset(!preset.empty() ? preset : job.train.empty() ? "demo" : "tiny");
  if (!job.init.empty()) job.recipe.learning_rate /= 10;
  job.recipe = with_flags(job.recipe);
  if (preset.empty()) job.adaptation = with_flags(asr::adaptation());
  if (const auto layers = absl::GetFlag(FLAGS_train_layers)) {
    if (job.init.empty()) throw std::invalid_argument("--train_layers needs --init");
    job.train_layers = app::within("train_layers", *layers, 0, 1000);
  }
  choose_head_and_tokens(job);
  if (const auto rate = absl::GetFlag(FLAGS_sample_rate)) {
    if (!job.init.empty()) throw std::invalid_argument("--init fixes the rate: drop --sample_rate");
    job.sample_rate = app::within("sample_rate", *rate, 4000, 48000);
  }
  return job;
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [&](const std::vector<std::string>& arguments) {
    app::refuse_arguments(arguments);
    const asr::TrainJob job = job_from_flags(argv[0]);
    asr::run_train_job(job, trainer::run_options_from_flags());
  });
}
