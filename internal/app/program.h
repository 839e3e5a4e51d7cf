#pragma once

#include <absl/strings/str_cat.h>

#include <exception>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// How the reference binaries start and end:
//
//   int main(int argc, char** argv) {
//     return app::run_main(argc, argv, "Usage: features FILE --out=F", [](const auto& files) {});
//   }
namespace tutti::app {

inline constexpr const char* kDevicesHelp =
    "Where the replicas go: auto, cpu, 2xcpu, cuda:all, cuda:0,cuda:1, sim:0,sim:1, ...";

// Parses Abseil flags, starts logging and calls `body` with the arguments that are not flags.
// --help prints `usage` and the program's own flags instead, and --version the version. Returns the
// exit status: 0, or 1 after logging one message if `body` throws or standard output could not be
// written. A bad flag ends the process with a message and status 1. signals.h has the status of a
// stopped run.
int run_main(int argc, char** argv, std::string_view usage,
             const std::function<void(const std::vector<std::string>& arguments)>& body);

// Returns a flag's value. Throws std::invalid_argument if it is out of range.
template <typename T>
T within(const char* flag, T value, double least, double most) {
  if (value >= least && value <= most) return value;
  throw std::invalid_argument(
      absl::StrCat("--", flag, " is ", value, "; it must be from ", least, " to ", most));
}

// Throws std::invalid_argument if a program that takes only flags got anything else.
void refuse_arguments(const std::vector<std::string>& arguments);

// A path as one word of a command that the user may paste into a shell.
std::string shell_word(const std::filesystem::path& path);

// How the user starts another of Tutti's programs: through Bazel, or from the same release archive.
std::string command_for(std::string_view package, std::string_view name);

// The folder of this program's file.
std::filesystem::path program_folder();

// A path that the user typed. `bazel run` changes the working directory, so there a relative path
// is resolved against where the command was typed. A leading "~/", which shells leave alone after
// "--flag=", is the home folder. An empty path stays empty.
std::filesystem::path user_path(std::string_view path);

}  // namespace tutti::app
