// For compare_parakeet.py. Each line of input lists files, between tabs. The answer is a line with
// the seconds that they took, and then their texts.

#include <absl/strings/str_split.h>

#include <chrono>
#include <cstddef>
#include <iostream>
#include <string>
#include <vector>

#include "tutti/asr/internal/inference/decoding_flags.h"
#include "tutti/asr/internal/inference/transcriber.h"
#include "tutti/internal/app/program.h"

int main(int argc, char** argv) {
  namespace asr = tutti::asr::internal;
  return tutti::app::run_main(argc, argv, "Usage: transcribe_timer --model=DIR", [](const auto&) {
    asr::Recognizer recognizer = asr::recognizer_from_flags();
    for (std::string line; std::getline(std::cin, line);) {
      std::vector<asr::Utterance> files;
      for (const auto path : absl::StrSplit(line, '\t')) files.push_back({std::string(path)});
      std::string texts;
      const auto start = std::chrono::steady_clock::now();
      asr::transcribe(recognizer, files, asr::beam_from_flags(), [&](size_t, const auto& heard) {
        texts += "\t" + heard.text();
        return true;
      });
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      std::cout << taken.count() << texts << '\n' << std::flush;
    }
  });
}
