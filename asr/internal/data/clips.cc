#include "tutti/asr/internal/data/clips.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <unordered_map>

#include "tutti/asr/internal/corpus/fingerprint.h"
#include "tutti/audio/read.h"
#include "tutti/internal/app/concurrently.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/decoding/block_reader.h"
#include "tutti/internal/io/files.h"

namespace tutti::asr::internal {
namespace {

void attach_fingerprints(std::vector<Utterance>& utterances) {
  std::unordered_map<std::string_view, std::shared_ptr<Fingerprint>> by_path;
  for (Utterance& utterance : utterances) {
    std::shared_ptr<Fingerprint>& shared = by_path[utterance.audio];
    if (!shared) shared = std::make_shared<Fingerprint>();
    utterance.fingerprint = shared;
  }
}

ClipSize measure(const Utterance& utterance, bool limited) {
  const auto file = decoding::File::open(utterance.audio);
  decoding::BlockReader reader(file, 0, utterance.offset_seconds, utterance.duration_seconds);
  ClipSize size{.sample_rate = reader.sample_rate()};
  while (!reader.ended()) {
    size.samples += reader.next().size;
    if (limited && size.samples > kMaxClipSeconds * size.sample_rate) {
      throw std::runtime_error(absl::StrCat("longer than the limit of ", kMaxClipSeconds,
                                            " seconds; list it in segments"));
    }
  }
  utterance.check_end(static_cast<double>(size.samples) / size.sample_rate);
  utterance.fingerprint->check(utterance.audio);
  return size;
}

}  // namespace

at::Tensor read_clip(const Utterance& utterance, int64_t sample_rate) {
  const double most = kMaxClipSeconds;
  const audio::Audio clip =
      audio::read(utterance.audio,
                  {.sample_rate = sample_rate,
                   .offset_seconds = utterance.offset_seconds,
                   .duration_seconds = std::min(utterance.duration_seconds.value_or(most), most)});
  io::about_file(utterance.audio, [&] { utterance.check_unchanged(); });
  return clip.samples;
}

std::vector<ClipSize> measure_clips(std::vector<Utterance>& utterances, bool limited) {
  attach_fingerprints(utterances);
  std::vector<ClipSize> sizes(utterances.size());
  BadLines bad;
  app::Progress progress("Checking the audio", std::ssize(utterances));
  std::mutex mutex;
  app::concurrently(utterances.size(), [&](size_t i) {
    std::optional<std::string> fault;
    try {
      sizes[i] = measure(utterances[i], limited);
    } catch (const std::exception& error) {
      fault = utterances[i].audio + ": " + error.what();
    }
    const std::scoped_lock lock(mutex);
    if (fault) bad.add(utterances[i].origin, *fault);
    progress.advance();
  });
  bad.refuse();
  return sizes;
}

int64_t suitable_sample_rate(const std::vector<ClipSize>& sizes) {
  const auto narrow = [](const ClipSize& size) { return size.sample_rate < 16000; };
  return 2 * std::ranges::count_if(sizes, narrow) > std::ssize(sizes) ? 8000 : 16000;
}

}  // namespace tutti::asr::internal
