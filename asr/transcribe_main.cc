#include <absl/flags/flag.h>
#include <absl/strings/str_join.h>

#include <cstddef>
#include <exception>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus.h"
#include "tutti/asr/internal/model_files.h"
#include "tutti/asr/internal/recognizer.h"
#include "tutti/device/policy.h"
#include "tutti/train/model_folder.h"
#include "tutti/train/precision.h"
#include "tutti/train/program.h"

ABSL_FLAG(std::string, model, "", "A model folder that //asr:train wrote.");
ABSL_FLAG(std::string, devices, "auto",
          "Where the replicas go: auto, cpu, 2xcpu, cuda:all, cuda:0,cuda:1, sim:0,sim:1, ...");
ABSL_FLAG(std::string, precision, "fp32", "fp32, or bf16 for autocast.");

namespace {

namespace asr = tutti::asr::internal;
namespace train = tutti::train;

constexpr const char* kUsage =
    "Prints each audio file's path, a tab and its text, in order.\n\n"
    "Usage: transcribe --model=DIR FILE...";

constexpr size_t kFilesAtOnce = 64;

// Goes on past files that cannot be read, and names them all at the end.
void transcribe(asr::Recognizer& recognizer, const std::vector<std::string>& files) {
  std::vector<std::string> faults;
  for (size_t next = 0; next < files.size();) {
    std::vector<std::string> names;
    std::vector<asr::Clip> clips;
    for (; next < files.size() && clips.size() < kFilesAtOnce; ++next) {
      try {
        clips.push_back(asr::load_clip({.audio = train::user_path(files[next])},
                                       recognizer.config().sample_rate));
        names.push_back(files[next]);
      } catch (const std::exception& error) {
        faults.push_back(train::error_message(error));
      }
    }
    const std::vector<std::string> texts = recognizer.transcribe(clips);
    for (size_t i = 0; i < names.size(); ++i) std::cout << names[i] << '\t' << texts[i] << '\n';
    std::cout.flush();
  }
  if (!faults.empty()) throw std::runtime_error(absl::StrJoin(faults, "\n       "));
}

}  // namespace

int main(int argc, char** argv) {
  return train::run_main(argc, argv, kUsage, [](const std::vector<std::string>& files) {
    const std::filesystem::path folder = train::user_path(absl::GetFlag(FLAGS_model));
    if (folder.empty() || files.empty()) {
      throw std::invalid_argument("give --model=DIR and at least one audio file: see --help");
    }
    asr::Recognizer recognizer(
        asr::read_model_config(folder), tutti::device::select(absl::GetFlag(FLAGS_devices)),
        {.precision = train::parse_precision(absl::GetFlag(FLAGS_precision))});
    train::load_weights(folder, *recognizer.model());
    transcribe(recognizer, files);
  });
}
