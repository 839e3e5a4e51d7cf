#include "tutti/internal/app/program.h"

#include <absl/flags/commandlineflag.h>
#include <absl/flags/parse.h>
#include <absl/flags/reflection.h>
#include <absl/flags/usage.h>
#include <absl/flags/usage_config.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <torch/version.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>
#include <stdexcept>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/app/standard_streams.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/version.h"
#include "tutti/internal/io/escape.h"
#include "tutti/internal/ops/cpu/allocator.h"

namespace tutti::app {
namespace {

bool asks_for_help(std::span<char*> arguments) {
  for (const std::string_view argument : arguments.subspan(1)) {
    if (argument == "--") break;
    if (argument == "--help" || argument == "-help" || argument == "-h") return true;
  }
  return false;
}

void print_indented(const std::string& text) {
  constexpr size_t kWidth = 80;
  const std::string indent(5, ' ');
  std::string line = indent;
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (line != indent && line.size() + word.size() >= kWidth) {
      std::cout << line << '\n';
      line = indent;
    }
    line.append(" ").append(word);
  }
  std::cout << line << '\n';
}

// Abseil's own --help exits with status 1 and lists only files named after the binary.
void print_help(std::string_view usage) {
  std::map<std::string_view, const absl::CommandLineFlag*> flags;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (!absl::StrContains(flag->Filename(), "absl/")) flags.emplace(name, flag);
  }
  std::cout << usage << "\n\nFlags:\n";
  for (const auto& [name, flag] : flags) {
    const std::string value = flag->DefaultValue();
    std::cout << "  --" << name << (value.empty() ? "" : " (default: " + value + ")") << '\n';
    print_indented(flag->Help());
  }
}

}  // namespace

int run_main(int argc, char** argv, std::string_view usage,
             const std::function<void(const std::vector<std::string>&)>& body) {
  reserve_standard_streams();
  if (asks_for_help({argv, static_cast<size_t>(argc)})) {
    print_help(usage);
    return 0;
  }
  absl::FlagsUsageConfig config;
  config.version_string = [] {
    return absl::StrCat(base_internal::kVersion, ", with LibTorch ", TORCH_VERSION, "\n");
  };
  absl::SetFlagsUsageConfig(config);
  absl::SetProgramUsageMessage(usage);
  const std::vector<char*> positional = absl::ParseCommandLine(argc, argv);
  start_logging();
  ops::cpu::use_mimalloc();
  // Past a limit on file size, a write should fail as it does on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    body({positional.begin() + 1, positional.end()});
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return 0;
  } catch (const Stopped& stopped) {
    LOG(INFO) << stopped.what();
    return 128 + stopped.signal;
  } catch (const std::exception& error) {
    std::cout.flush();
    LOG(ERROR) << base_internal::message_of(error);
    return 1;
  }
}

void refuse_arguments(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return;
  throw std::invalid_argument("unexpected argument '" + arguments[0] + "': see --help");
}

std::string shell_word(const std::filesystem::path& path) {
  const std::string text = std::filesystem::absolute(path).string();
  if (io::escape_controls(text) != text) {
    return "$'" + absl::StrReplaceAll(io::escape(text), {{"'", "\\'"}}) + "'";
  }
  const bool plain = std::ranges::all_of(
      text, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("/._-", c); });
  return plain ? text : "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

std::string command_for(std::string_view package, std::string_view name) {
  const std::filesystem::path packed = program_folder() / absl::StrCat(package, "_", name);
  return std::filesystem::exists(packed)
             ? shell_word(packed)
             : absl::StrCat("./bazelw run //", package, ":", name, " --");
}

std::filesystem::path program_folder() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

std::filesystem::path user_path(std::string_view path) {
  if (path.empty()) return {};
  const char* home = std::getenv("HOME");
  if (home != nullptr && path.starts_with("~/")) {
    return std::filesystem::path(home) / path.substr(2);
  }
  const char* typed_in = std::getenv("BUILD_WORKING_DIRECTORY");
  return typed_in == nullptr ? std::filesystem::path(path) : std::filesystem::path(typed_in) / path;
}

}  // namespace tutti::app
