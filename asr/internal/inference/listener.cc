#include "tutti/asr/internal/inference/listener.h"

#include <algorithm>
#include <stdexcept>

#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/inference/packed_listener.h"
#include "tutti/asr/internal/inference/recognizer.h"
#include "tutti/asr/internal/model/model_files.h"

namespace tutti::asr::internal {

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
