// Prints the words of an audio file with their times. tests/consumer/run also builds it in another
// repository.
//
// Usage: transcribe MODEL_FOLDER FILE

#include <exception>
#include <iostream>

#include "tutti/asr/transcriber.h"

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: transcribe MODEL_FOLDER FILE\n";
    return 1;
  }
  tutti::asr::Transcriber transcriber(argv[1], tutti::device::select("cpu"),
                                      {.precision = tutti::asr::Precision::kInt8});
  const tutti::asr::Transcript transcript = transcriber.transcribe(argv[2]);
  for (const tutti::asr::Word& word : transcript.words) {
    std::cout << word.start << '\t' << word.end << '\t' << word.text << '\n';
  }
  if (!transcript.warning.empty()) std::cerr << transcript.warning << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
