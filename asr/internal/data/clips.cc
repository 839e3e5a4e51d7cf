#include "tutti/asr/internal/data/clips.h"

#include <ATen/ops/from_blob.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tutti/asr/internal/corpus/fingerprint.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/decoding/block_reader.h"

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

ClipSize measure(const Utterance& utterance, bool limited, std::optional<std::string>& warning) {
  const auto file = decoding::File::open(utterance.audio);
  decoding::BlockReader reader(file, 0, utterance.offset_seconds, utterance.duration_seconds,
                               {.channel = utterance.channel, .track = utterance.track});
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
  warning = reader.warning();
  return size;
}

}  // namespace

at::Tensor read_clip(const Utterance& utterance, int64_t sample_rate) {
  const double most = kMaxClipSeconds;
  const double seconds = std::min(utterance.duration_seconds.value_or(most), most);
  try {
    // Not audio::read, which would repeat the warning of measure_clips in every epoch.
    const auto file = decoding::File::open(utterance.audio);
    decoding::BlockReader reader(file, sample_rate, utterance.offset_seconds, seconds,
                                 {.channel = utterance.channel, .track = utterance.track});
    decoding::Samples samples = reader.rest();
    utterance.check_unchanged();
    return at::from_blob(samples.values.release(), {samples.size}, std::free, at::kFloat);
  } catch (const std::exception& error) {
    throw std::runtime_error(utterance.audio + ": " + error.what());
  }
}

std::vector<ClipSize> measure_clips(std::vector<Utterance>& utterances, bool limited) {
  attach_fingerprints(utterances);
  std::vector<ClipSize> sizes(utterances.size());
  BadLines bad;
  std::map<size_t, std::string> warnings;
  app::Progress progress("Checking the audio", std::ssize(utterances));
  std::mutex mutex;
  base_internal::concurrently(utterances.size(), [&](size_t i) {
    std::optional<std::string> fault, warning;
    try {
      sizes[i] = measure(utterances[i], limited, warning);
    } catch (const decoding::OffsetPastEnd& error) {
      fault = utterances[i].audio + ": " + error.what() + utterances[i].advice_on_times();
    } catch (const std::exception& error) {
      fault = utterances[i].audio + ": " + error.what();
    }
    const std::scoped_lock lock(mutex);
    if (fault) bad.add(utterances[i].origin, *fault);
    if (warning) warnings[i] = *warning;
    progress.advance();
  });
  bad.refuse();
  if (!warnings.empty()) {
    const auto& [first, warning] = *warnings.begin();
    LOG(WARNING) << utterances[first].audio << ": " << warning << " (" << warnings.size() << " of "
                 << utterances.size() << " clips have a warning)";
  }
  return sizes;
}

int64_t suitable_sample_rate(const std::vector<ClipSize>& sizes) {
  const auto narrow = [](const ClipSize& size) { return size.sample_rate < 16000; };
  return 2 * std::ranges::count_if(sizes, narrow) > std::ssize(sizes) ? 8000 : 16000;
}

}  // namespace tutti::asr::internal
