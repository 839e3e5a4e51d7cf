// For compare_parakeet.py. Each line of input lists files, between tabs. The answer is a line with
// a tab before each of their texts.

#include <absl/strings/str_split.h>

#include <cstddef>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "tutti/asr/internal/inference/decoding_flags.h"
#include "tutti/asr/transcriber.h"
#include "tutti/internal/app/program.h"

int main(int argc, char** argv) {
  namespace asr = tutti::asr;
  return tutti::app::run_main(argc, argv, "Usage: transcribe_timer --model=DIR", [](const auto&) {
    const auto [model, placement, options] = asr::internal::decoding_flags();
    asr::Transcriber transcriber(model, placement, options);
    for (std::string line; std::getline(std::cin, line);) {
      std::vector<std::filesystem::path> files;
      for (const auto path : absl::StrSplit(line, '\t')) files.emplace_back(path);
      std::string texts;
      transcriber.transcribe_all(files, [&](size_t, const asr::Transcript& heard) {
        texts += "\t" + heard.text();
        return true;
      });
      std::cout << texts << '\n' << std::flush;
    }
  });
}
