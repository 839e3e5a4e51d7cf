#include "tutti/asr/internal/data/synthetic.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <mutex>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "tutti/internal/app/progress.h"
#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::array kVoices = {"slt", "rms", "awb", "kal16", "kal"};
constexpr std::array kDigits = {"zero", "one", "two",   "three", "four",
                                "five", "six", "seven", "eight", "nine"};

struct Line {
  std::string part;  // "train" or "valid".
  std::string file;
  std::string text;
  std::string voice;
  double stretch = 1;
};

std::vector<Line> write_script(const SyntheticOptions& options) {
  // The engine's output is the same in every standard library, unlike that of its distributions.
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the corpus is fixed.
  const auto digits = [&](size_t fewest) {
    std::string text;
    for (size_t n = fewest + random() % (6 - fewest); n > 0; --n) {
      absl::StrAppend(&text, kDigits[random() % kDigits.size()], n > 1 ? " " : "");
    }
    return text;
  };
  std::vector<Line> lines;
  const auto add = [&](const std::string& part, int index, const std::string& text) {
    lines.push_back({part, absl::StrFormat("%s-%03d.wav", part, index), text,
                     kVoices[index % kVoices.size()], 0.8 + 0.01 * (random() % 41)});
  };
  std::set<std::string> trained;
  for (int i = 0; i < options.train_clips; ++i) add("train", i, *trained.insert(digits(1)).first);
  for (int i = 0; i < options.valid_clips;) {
    if (const std::string text = digits(3); !trained.contains(text)) add("valid", i++, text);
  }
  return lines;
}

// Runs a program, with no shell, and tells whether it exited with status 0.
bool run(std::vector<std::string> arguments) {
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  if (const int code = posix_spawn(&child, argv[0], nullptr, nullptr, argv.data(), environ)) {
    throw std::system_error(code, std::generic_category(), "cannot run " + arguments[0]);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return status == 0;
}

void speak(const fs::path& flite, const Line& line, const fs::path& wav) {
  const bool succeeded =
      run({flite, "-voice", line.voice, "--setf", absl::StrCat("duration_stretch=", line.stretch),
           "-t", line.text, "-o", fs::absolute(wav)});
  // flite's status is 0 even if it could not open the file.
  if (!succeeded || !fs::exists(wav)) {
    throw std::runtime_error("flite failed to write " + wav.string());
  }
}

}  // namespace

void synthesize_digits(const fs::path& flite, const fs::path& folder,
                       const SyntheticOptions& options) {
  io::create_folder(folder);
  const std::vector<Line> lines = write_script(options);
  app::Progress progress("Synthesising", std::ssize(lines));
  std::mutex progress_mutex;
  base_internal::concurrently(lines.size(), [&](size_t i) {
    speak(flite, lines[i], folder / lines[i].file);
    const std::scoped_lock lock(progress_mutex);
    progress.advance();
  });
  for (const std::string part : {"train", "valid"}) {
    std::string manifest;
    for (const Line& line : lines) {
      const io::Json fields = {{"audio_filepath", line.file}, {"text", line.text}};
      if (line.part == part) manifest += fields.dump() + "\n";
    }
    io::write_file(folder / (part + ".jsonl"), {manifest});
  }
}

}  // namespace tutti::asr::internal
