#include <absl/flags/flag.h>

#include <cstddef>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/internal/inference/decoding_flags.h"
#include "tutti/asr/transcriber.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/escape.h"
#include "tutti/internal/io/files.h"

ABSL_FLAG(std::string, format, "text",
          "text: the path, a tab and the text. json: an object a line, with word times. srt: "
          "subtitles.");
ABSL_FLAG(std::string, out, "",
          "With --format=srt, a folder to write a file for each recording to.");

namespace {

namespace asr = tutti::asr;
namespace fs = std::filesystem;
namespace app = tutti::app;
namespace io = tutti::io;

constexpr const char* kUsage =
    "Prints each audio file's path, a tab and its text, in order.\n\n"
    "Usage: transcribe --model=DIR [--format=text|json|srt] FILE...";

struct Output {
  std::string format = absl::GetFlag(FLAGS_format);
  fs::path folder = app::user_path(absl::GetFlag(FLAGS_out));

  void check(size_t files) const {
    if (files == 0) throw std::invalid_argument("give at least one audio file: see --help");
    if (format != "text" && format != "json" && format != "srt") {
      throw std::invalid_argument("--format is '" + format + "'; it must be text, json or srt");
    }
    if (format != "srt" && !folder.empty()) throw std::invalid_argument("--out is only for srt");
    if (format == "srt" && folder.empty() && files > 1) {
      throw std::invalid_argument("subtitles for several files need --out=DIR");
    }
  }

  void write(const std::string& name, const asr::Transcript& transcript) const {
    if (!transcript.error.empty()) throw std::runtime_error(transcript.error);
    if (!transcript.warning.empty()) LOG(WARNING) << transcript.warning;
    if (format == "text") {
      std::cout << io::escape(name) << '\t' << transcript.text() << '\n';
    } else if (format == "json") {
      std::cout << transcript.json(name) << '\n';
    } else if (folder.empty()) {
      std::cout << transcript.srt();
    } else {
      const fs::path path = folder / fs::path(name).filename().replace_extension(".srt");
      if (fs::exists(path))
        throw std::runtime_error(name + ": " + path.string() + " exists already");
      io::write_file(path, {transcript.srt()});
      std::cout << io::escape(name) << '\t' << io::escape(path.string()) << '\n';
    }
  }
};

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& names) {
    const Output output;
    output.check(names.size());
    const auto [model, placement, options] = asr::internal::decoding_flags();
    asr::Transcriber transcriber(model, placement, options);
    if (!output.folder.empty()) io::create_folder(output.folder);
    std::vector<fs::path> files;
    for (const std::string& name : names) files.push_back(app::user_path(name));
    size_t failed = 0;
    transcriber.transcribe_all(files, [&](size_t i, const asr::Transcript& transcript) {
      try {
        output.write(names[i], transcript);
      } catch (const std::runtime_error& error) {
        if (names.size() == 1) throw;
        LOG(ERROR) << error.what();
        ++failed;
      }
      return std::cout.flush().good();
    });
    if (failed > 0)
      throw std::runtime_error(absl::StrCat(failed, " of ", names.size(), " files failed"));
  });
}
