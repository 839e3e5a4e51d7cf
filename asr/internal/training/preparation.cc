#include "tutti/asr/internal/training/preparation.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/asr/internal/corpus/corpus.h"
#include "tutti/asr/internal/text/restyle.h"
#include "tutti/asr/internal/text/unicode.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/trainer/random.h"

namespace tutti::asr::internal {
namespace {

// Removes the clips that `chosen` picks by index, and returns them.
std::vector<Utterance> take_out(TrainingSet& set, const std::function<bool(size_t)>& chosen) {
  TrainingSet kept;
  std::vector<Utterance> taken;
  for (size_t i = 0; i < set.clips.size(); ++i) {
    const bool take = chosen(i);
    if (!take) kept.sizes.push_back(set.sizes[i]);
    (take ? taken : kept.clips).push_back(std::move(set.clips[i]));
  }
  set = std::move(kept);
  return taken;
}

// One at random from each run of 20, since a fixed stride could follow the speakers' or words'
// order.
std::vector<Utterance> hold_out(TrainingSet& set) {
  constexpr size_t kRun = 20;
  std::mt19937_64 random = trainer::random_stream(0, trainer::Purpose::kSplit);
  std::vector<bool> held(set.clips.size());
  for (size_t start = 0; start + kRun <= held.size(); start += kRun) {
    held[start + random() % kRun] = true;
  }
  return take_out(set, [&](size_t i) { return held[i]; });
}

void drop_unalignable(const TrainJob& job, const ModelConfig& config, TrainingSet& set) {
  const std::vector<Utterance> dropped = take_out(set, [&](size_t i) {
    return !config.fits(config.tokens.encode(set.clips[i].text),
                        set.sizes[i].at(config.mel.sample_rate));
  });
  if (set.clips.empty()) {
    throw std::runtime_error(job.train.string() + ": every clip is too short for its text");
  }
  if (dropped.empty()) return;
  std::string places;
  for (size_t i = 0; i < std::min<size_t>(dropped.size(), 10); ++i) {
    const Origin& origin = dropped[i].origin;
    const bool same_file = i > 0 && origin.file == dropped[i - 1].origin.file;
    absl::StrAppend(&places, i > 0 ? ", " : "",
                    same_file ? absl::StrCat(origin.line) : origin.name());
  }
  LOG(WARNING) << "left out " << dropped.size() << " of " << dropped.size() + set.clips.size()
               << " clips, which are too short for their texts; see " << places
               << (dropped.size() > 10 ? " and more" : "");
}

size_t count_unspelt(const Tokens& tokens, const std::vector<std::string>& texts) {
  return std::ranges::count_if(texts,
                               [&](const std::string& text) { return !tokens.spells(text); });
}

Tokens choose_tokens(const TrainJob& job, const Prepared& data) {
  const std::vector<std::string> texts = data.train.texts();
  if (std::ranges::all_of(texts, &std::string::empty)) {
    throw std::runtime_error(job.train.string() + ": every text is empty");
  }
  const auto warn_of = [&](size_t unspelt) {
    if (unspelt == 0) return;
    LOG(WARNING) << unspelt << " of " << texts.size() << " texts have characters that no piece has";
  };
  if (!job.piece_model.empty()) {
    const std::string bytes = io::read_file(job.piece_model, PieceModel::kMaxBytes);
    Tokens given = io::about_file(job.piece_model, [&] { return Tokens(PieceModel(bytes)); });
    warn_of(count_unspelt(given, texts));
    return given;
  }
  std::optional<TokenKind> kind = job.tokens ? job.tokens : job.recipe.tokens;
  if (data.init && (!job.tokens || job.tokens == data.init->config().tokens.kind())) {
    const Tokens& old = data.init->config().tokens;
    const size_t unspelt = count_unspelt(old, texts);
    // Pieces have an unknown one, which may stand for a rare character.
    if (unspelt <= (old.kind() == TokenKind::kPieces ? texts.size() / 10 : 0)) {
      warn_of(unspelt);
      return old;
    }
    LOG(WARNING) << "the " << token_kind_name(old.kind()) << " of " << job.init.string()
                 << " cannot spell these texts, so the tokens are new";
    kind = old.kind();
  }
  return io::about_file(job.train, [&] {
    return Tokens::of_texts(kind ? *kind : suitable_token_kind(texts), texts,
                            job.recipe.vocab_size);
  });
}

ModelConfig choose_model(const TrainJob& job, const Prepared& data) {
  const Recipe& recipe = job.recipe;
  const int64_t rate = job.sample_rate.value_or(suitable_sample_rate(data.train.sizes));
  ModelConfig config = data.init ? data.init->config()
                                 : ModelConfig{.mel = speech_mel(rate, recipe.encoder.bands),
                                               .normalization = recipe.normalization,
                                               .encoder = recipe.encoder,
                                               .head = recipe.head,
                                               .decoder_width = recipe.decoder_width,
                                               .window_seconds = 2};
  config.head = job.head.value_or(config.head);
  config.tokens = choose_tokens(job, data);
  // A model is poor on audio that is much longer than any it has heard.
  for (const ClipSize& size : data.train.sizes) {
    const auto seconds = static_cast<int64_t>(std::ceil(1.25 * size.samples / size.sample_rate));
    config.window_seconds = std::max(config.window_seconds, std::min<int64_t>(seconds, 30));
  }
  return config;
}

void choose_what_learns(TrainJob& job, Prepared& data) {
  const ModelConfig& old = data.init->config();
  ModelConfig& config = data.config;
  const bool is_alike = old.head == config.head && old.tokens.symbols() == config.tokens.symbols();
  data.stays_parakeet = data.stays_parakeet && is_alike;
  if (!data.stays_parakeet) {
    // Our format holds neither.
    config.design = {};
    config.context_seconds = 0;
  }
  data.keeps_head = is_alike && old.design == config.design;
  if (data.stays_parakeet && job.adaptation) job.recipe = *job.adaptation;
  const int64_t layers = config.encoder.layers;
  if (job.train_layers > layers) {
    throw std::runtime_error(absl::StrCat("--train_layers is ", *job.train_layers, ", but ",
                                          job.init.string(), " has ", layers, " blocks"));
  }
  LOG(INFO) << "Starting from " << job.init.string()
            << (data.keeps_head ? "" : ", with a new head");
  std::optional<int64_t>& trained = job.recipe.train_layers;
  if (job.train_layers) trained = job.train_layers;
  if (!trained) return;
  trained = std::min(*trained, layers);
  LOG(INFO) << "The head and the last " << *trained << " of " << layers << " blocks learn";
}

}  // namespace

void prepare(TrainJob& job, Prepared& data) {
  data.train.clips = read_corpus(job.train, job.channel);
  if (!job.valid.empty()) data.valid = read_corpus(job.valid, job.channel);
  data.train.sizes = measure_clips(data.train.clips, /*limited=*/true);
  measure_clips(data.valid, /*limited=*/false);
  data.stays_parakeet = data.stays_parakeet && data.init && data.init->is_parakeet();
  if (data.stays_parakeet && needs_lower_case(data.train.texts(), data.init->config().tokens)) {
    for (Utterance& clip : data.train.clips) clip.text = lower_case(clip.text);
  }
  data.config = choose_model(job, data);
  if (data.init) choose_what_learns(job, data);
  data.config.encoder.dropout = job.recipe.encoder.dropout;
  const ModelConfig& config = data.config;
  if (job.valid.empty()) data.valid = hold_out(data.train);
  drop_unalignable(job, config, data.train);

  double seconds = 0;
  for (const ClipSize& size : data.train.sizes) seconds += 1.0 * size.samples / size.sample_rate;
  LOG(INFO) << absl::StrFormat("Training clips: %d (%s) at %d Hz, with %d %s as tokens",
                               data.train.clips.size(),
                               absl::StrFormat("%.1f %s", seconds / (seconds < 60 ? 1 : 60),
                                               seconds < 60 ? "seconds" : "minutes"),
                               config.mel.sample_rate, config.tokens.symbols().size(),
                               token_kind_name(config.tokens.kind()));
  if (data.valid.empty()) {
    LOG(WARNING) << "too few clips to hold any out: give --valid to measure the WER";
  } else {
    LOG(INFO) << "Validation clips: " << data.valid.size()
              << (job.valid.empty() ? ", held out from --train" : "");
  }
}

}  // namespace tutti::asr::internal
