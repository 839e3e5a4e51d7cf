#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// How the reference binaries start and end:
//
//   int main(int argc, char** argv) {
//     return train::run_main(argc, argv, "Usage: features FILE --out=F", [](const auto& files) {});
//   }
namespace tutti::train {

// Parses Abseil flags, starts logging and calls `body` with the arguments that are not flags.
// --help prints `usage` and the program's own flags instead. Returns the exit status: 0, or 1 after
// logging one message if `body` throws or standard output could not be written. A bad flag ends
// the process with a message and status 1.
int run_main(int argc, char** argv, std::string_view usage,
             const std::function<void(const std::vector<std::string>& arguments)>& body);

// The exception's message, without the stack trace that LibTorch appends.
std::string error_message(const std::exception& error);

// A path that the user typed. `bazel run` changes the working directory, so there a relative path
// is resolved against where the command was typed. A leading "~/", which shells leave alone after
// "--flag=", is the home folder. An empty path stays empty.
std::filesystem::path user_path(std::string_view path);

}  // namespace tutti::train
