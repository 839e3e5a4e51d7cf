#include "tutti/asr/internal/inference/decoding_flags.h"

#include <absl/flags/flag.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/text/unicode.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/text.h"

ABSL_FLAG(std::string, model, "",
          "A folder that //asr:train wrote, or a Parakeet from Hugging Face: CTC, TDT or RNN-T.");
ABSL_FLAG(std::string, devices, "auto", tutti::app::kDevicesHelp);
ABSL_FLAG(std::string, precision, "fp32",
          "fp32; int8, which is the fastest and smallest on CPUs; or bf16 for autocast.");
ABSL_FLAG(std::string, hotwords, "",
          "A file of words to favour, with a word or phrase on each line.");
ABSL_FLAG(int64_t, beam, 1, "The hypotheses that the search keeps; 1 is greedy.");
ABSL_FLAG(std::optional<int64_t>, channel, std::nullopt,
          "The channel to listen to, from 0, unless a corpus names one. By default all are mixed.");
ABSL_FLAG(std::optional<int64_t>, track, std::nullopt,
          "The audio track of a video to listen to, from 0. By default, the one that it marks.");

namespace tutti::asr::internal {
namespace {

Precision precision_named(const std::string& name) {
  if (name == "fp32") return Precision::kFloat32;
  if (name == "bf16") return Precision::kBFloat16;
  if (name == "int8") return Precision::kInt8;
  throw std::invalid_argument("unknown precision '" + name + "': use fp32, int8 or bf16");
}

std::vector<std::string> read_hotwords(const std::filesystem::path& path) {
  constexpr int64_t kMostBytes = 16 << 20;
  const std::string bytes = io::read_file(path, kMostBytes);
  const std::string text = io::about_file(path, [&] { return io::plain_text(bytes); });
  std::vector<std::string> phrases;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::string raw(line), phrase = normalize_nfc(line);
    if (phrase.empty()) continue;
    const std::string fault = phrases.size() == kMostHotwords
                                  ? absl::StrCat("is past the limit of ", kMostHotwords)
                                  : fault_of_hotword(repair_utf8(raw) == raw ? phrase : raw);
    if (!fault.empty())
      throw std::runtime_error(absl::StrCat(path.string(), ":", number, ": the hot word ", fault));
    phrases.push_back(phrase);
  }
  return phrases;
}

}  // namespace

DecodingFlags decoding_flags() {
  DecodingFlags flags{.model = app::user_path(absl::GetFlag(FLAGS_model)),
                      .placement = device::select(absl::GetFlag(FLAGS_devices)),
                      .options = {.precision = precision_named(absl::GetFlag(FLAGS_precision)),
                                  .beam = app::within("beam", absl::GetFlag(FLAGS_beam), 1, 128)}};
  if (flags.model.empty()) throw std::invalid_argument("give --model=DIR: see --help");
  if (const auto channel = absl::GetFlag(FLAGS_channel)) {
    flags.options.channel = app::within("channel", *channel, 0, 1023);
  }
  if (const auto track = absl::GetFlag(FLAGS_track)) {
    flags.options.track = app::within("track", *track, 0, 1023);
  }
  if (const std::string file = absl::GetFlag(FLAGS_hotwords); !file.empty())
    flags.options.hotwords = read_hotwords(app::user_path(file));
  return flags;
}

}  // namespace tutti::asr::internal
