#include "tutti/asr/internal/inference/decoding_flags.h"

#include <absl/flags/flag.h>

#include <filesystem>
#include <stdexcept>
#include <string>

#include "tutti/device/policy.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/precision.h"

ABSL_FLAG(std::string, model, "",
          "A folder that //asr:train wrote, or one of Hugging Face's ParakeetForCTC.");
ABSL_FLAG(std::string, devices, "auto", tutti::app::kDevicesHelp);
ABSL_FLAG(std::string, precision, "fp32", "fp32, or bf16 for autocast.");
ABSL_FLAG(int64_t, beam, 1, "The hypotheses that the search keeps; 1 is greedy.");

namespace tutti::asr::internal {

int64_t beam_from_flags() { return app::within("beam", absl::GetFlag(FLAGS_beam), 1, 128); }

Recognizer recognizer_from_flags() {
  const std::filesystem::path folder = app::user_path(absl::GetFlag(FLAGS_model));
  if (folder.empty()) throw std::invalid_argument("give --model=DIR: see --help");
  return Recognizer::load(folder, device::select(absl::GetFlag(FLAGS_devices)),
                          trainer::parse_precision(absl::GetFlag(FLAGS_precision)));
}

}  // namespace tutti::asr::internal
