#include "tutti/asr/internal/inference/listener.h"

#include <algorithm>
#include <stdexcept>

#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/inference/packed_listener.h"
#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {

std::string fault_of_hotword(const std::string& phrase) {
  constexpr size_t kMostBytes = 200;
  if (phrase.size() > kMostBytes) return c10::str("is longer than ", kMostBytes, " bytes");
  if (repair_utf8(phrase) != phrase) return "is not UTF-8";
  return letters_of(phrase).empty() ? "has no letter or digit" : "";
}

Hotwords hotwords_for(const Listener& listener, const std::vector<std::string>& phrases) {
  if (phrases.size() > kMostHotwords)
    throw std::invalid_argument(
        c10::str("there are ", phrases.size(), " hot words; the limit is ", kMostHotwords));
  for (size_t i = 0; i < phrases.size(); ++i) {
    const std::string fault = fault_of_hotword(phrases[i]);
    if (!fault.empty()) throw std::invalid_argument(c10::str("hot word ", i, " ", fault));
  }
  Hotwords hotwords(listener.config().tokens, phrases);
  if (const auto& unspelt = hotwords.unspelt(); !unspelt.empty()) {
    constexpr size_t kMostNamed = 20;
    std::string names;
    for (size_t i = 0; i < std::min(unspelt.size(), kMostNamed); ++i)
      names += " '" + normalize_nfc(unspelt[i]) + "'";
    TORCH_WARN("the model has no tokens for ", unspelt.size(),
               " of the hot words, so it cannot find them:", names);
  }
  return hotwords;
}

std::unique_ptr<Listener> open_listener(const std::filesystem::path& folder,
                                        const device::Placement& placement, Precision precision) {
  const auto other = std::ranges::find_if_not(placement.devices, &c10::Device::is_cpu);
  const bool on_cpu = other == placement.devices.end();
  if (precision == Precision::kInt8 && !on_cpu) {
    throw std::invalid_argument("int8 runs only on CPUs, not on " + other->str() +
                                ": choose the devices 'cpu', or the precision bf16");
  }
  const ModelFolder files(folder);
  if (on_cpu && precision != Precision::kBFloat16) {
    return std::make_unique<PackedListener>(
        files, placement,
        precision == Precision::kInt8 ? ops::Packing::kInt8 : ops::Packing::kFloat32);
  }
  const WeightsWillBeLoaded lazily;
  // A transcription may be a single call, whose time the check would triple.
  RecognizerOptions options{.self_check = false};
  if (precision == Precision::kBFloat16) options.precision = trainer::Precision::kBFloat16;
  auto recognizer = std::make_unique<Recognizer>(files.config(), placement, options);
  files.load(recognizer->model());
  return recognizer;
}

}  // namespace tutti::asr::internal
