#include <absl/flags/flag.h>

#include <algorithm>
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
          "text: the path, a tab and the text. json: an object a line, with word times and "
          "confidences. srt or vtt: subtitles.");
ABSL_FLAG(std::string, out, "", "For subtitles, a folder to write a file for each recording to.");

namespace {

namespace asr = tutti::asr;
namespace fs = std::filesystem;
namespace app = tutti::app;
namespace io = tutti::io;

constexpr const char* kUsage =
    "Prints each audio file's path, a tab and its text, in order.\n\n"
    "Usage: transcribe --model=DIR [--format=text|json|srt|vtt] FILE...\n\n"
    "The file - is standard input, whose text comes a window at a time.";

struct Output {
  std::string format = absl::GetFlag(FLAGS_format);
  fs::path folder = app::user_path(absl::GetFlag(FLAGS_out));

  // What earlier windows of standard input have written.
  size_t windows = 0, cues = 0;

  bool is_subtitles() const { return format == "srt" || format == "vtt"; }

  void check(const std::vector<std::string>& files) const {
    if (files.empty()) throw std::invalid_argument("give at least one audio file: see --help");
    if (format != "text" && format != "json" && !is_subtitles()) {
      throw std::invalid_argument("--format is '" + format +
                                  "'; it must be text, json, srt or vtt");
    }
    if (!is_subtitles() && !folder.empty())
      throw std::invalid_argument("--out is only for srt and vtt");
    if (std::ranges::count(files, "-") > 0 && (files.size() > 1 || !folder.empty())) {
      throw std::invalid_argument("standard input must be the only file, and takes no --out");
    }
    if (is_subtitles() && folder.empty() && files.size() > 1) {
      throw std::invalid_argument("subtitles for several files need --out=DIR");
    }
  }

  void write(const std::string& name, const asr::Transcript& transcript) const {
    if (!transcript.error.empty()) throw std::runtime_error(transcript.error);
    if (!transcript.warning.empty()) LOG(WARNING) << transcript.warning;
    const auto subtitles = [&] {
      return format == "srt" ? transcript.srt(cues + 1) : transcript.vtt(windows == 0);
    };
    if (format == "text") {
      std::cout << io::escape(name) << '\t' << transcript.text() << '\n';
    } else if (format == "json") {
      std::cout << transcript.json(name) << '\n';
    } else if (folder.empty()) {
      std::cout << subtitles();
    } else {
      const fs::path path = folder / fs::path(name).filename().replace_extension("." + format);
      if (fs::exists(path))
        throw std::runtime_error(name + ": " + path.string() + " exists already");
      io::write_file(path, {subtitles()});
      std::cout << io::escape(name) << '\t' << io::escape(path.string()) << '\n';
    }
  }

  bool write_window(const asr::Transcript& window) {
    write("-", window);
    ++windows;
    // A cue has four lines.
    cues += std::ranges::count(window.srt(), '\n') / 4;
    return std::cout.flush().good();
  }
};

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& names) {
    Output output;
    output.check(names);
    const auto [model, placement, options] = asr::internal::decoding_flags();
    asr::Transcriber transcriber(model, placement, options);
    if (names[0] == "-")
      return transcriber.transcribe_standard_input(
          [&](const asr::Transcript& window) { return output.write_window(window); });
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
