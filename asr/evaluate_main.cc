#include <absl/flags/flag.h>

#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus/corpus.h"
#include "tutti/asr/internal/inference/decoding_flags.h"
#include "tutti/asr/internal/inference/evaluation.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/escape.h"

ABSL_FLAG(std::string, data, "", "The corpus: JSON, CSV or TSV, or a LibriSpeech or Kaldi folder.");
ABSL_FLAG(bool, errors, false, "Lists every clip that has an error, with its words aligned.");
ABSL_FLAG(bool, exact, false, "Counts differences in case and punctuation as errors.");

namespace {

namespace asr = tutti::asr::internal;
namespace app = tutti::app;
namespace io = tutti::io;

constexpr const char* kUsage =
    "Prints a model's word and character error rates on a corpus.\n\n"
    "Usage: evaluate --model=DIR --data=CORPUS [--errors]";

void list_errors(const asr::Utterance& clip, const std::vector<asr::AlignedWord>& words) {
  std::cout << io::escape(clip.audio) << " (" << io::escape(clip.origin.name()) << ")\n"
            << asr::show_alignment(words);
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    app::refuse_arguments(arguments);
    const std::filesystem::path data = app::user_path(absl::GetFlag(FLAGS_data));
    if (data.empty()) throw std::invalid_argument("give --data=CORPUS: see --help");
    const asr::DecodingFlags flags = asr::decoding_flags();
    asr::EvaluateOptions options{
        .exact = absl::GetFlag(FLAGS_exact),
        .on_warning = [](const std::string& text) { LOG(WARNING) << text; }};
    if (absl::GetFlag(FLAGS_errors)) options.on_error = list_errors;
    std::vector<asr::Utterance> clips = asr::read_corpus(data, flags.options.channel);
    for (asr::Utterance& clip : clips) clip.track = flags.options.track;
    const auto listener = asr::open_listener(flags.model, flags.placement, flags.options.precision);
    const asr::Hotwords hotwords = asr::hotwords_for(*listener, flags.options.hotwords);
    options.search = {flags.options.beam, &hotwords};
    const asr::Score score = asr::evaluate(*listener, clips, options);
    if (score.words == 0) throw std::runtime_error(data.string() + ": the texts have no words");
    std::cout << score.summary();
  });
}
