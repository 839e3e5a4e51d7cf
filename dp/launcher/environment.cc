#include "tutti/dp/launcher/environment.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <vector>

#include "tutti/internal/base/cores.h"

namespace tutti::dp::launcher {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void set_variable(const char* name, int value) { setenv(name, std::to_string(value).c_str(), 1); }

// Binds and lets go again; rank 0 does the listening.
int usable_port(int wanted) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(static_cast<uint16_t>(wanted));
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);

  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  // The closed connections of the last job are no obstacle.
  const int reuse = 1;
  const bool bound = probe >= 0 &&
                     setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) == 0 &&
                     bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  const int error = errno;
  if (probe >= 0) close(probe);
  if (!bound) {
    throw std::system_error(error, std::generic_category(),
                            wanted == 0 ? "cannot find a free port on 127.0.0.1"
                                        : "cannot use --port=" + std::to_string(wanted));
  }
  return ntohs(address.sin_port);
}

}  // namespace

void leave_bazel() {
  const std::string folder = variable("BUILD_WORKING_DIRECTORY");
  if (folder.empty()) return;
  if (chdir(folder.c_str()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot change to " + folder);
  }
  setenv("PWD", folder.c_str(), 1);

  std::vector<std::string> names = {"JAVA_RUNFILES"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("RUNFILES_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

void describe_job(int ranks, int port) {
  set_variable("WORLD_SIZE", ranks);
  set_variable("LOCAL_WORLD_SIZE", ranks);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  set_variable("MASTER_PORT", usable_port(port));
  // Two launchers may find the same port free.
  std::random_device random;
  setenv("TUTTI_JOB_ID", absl::StrCat("launch-", getpid(), "-", random()).c_str(), 1);
  if (variable("OMP_NUM_THREADS").empty()) {
    set_variable("OMP_NUM_THREADS", std::max(1, base_internal::usable_cores() / ranks));
  }
  // With it, rank 0 would wait for torchrun's agent to host the store.
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
}

void describe_rank(int rank) {
  set_variable("RANK", rank);
  set_variable("LOCAL_RANK", rank);
}

// execvp would search too, but it hands a file that is not a program to the shell.
std::string find_program(const std::string& name) {
  if (name.starts_with("//") && !std::filesystem::exists(name)) {
    throw std::invalid_argument("cannot run " + name +
                                ": build the target, and name its file under bazel-bin/");
  }
  if (name.find('/') != std::string::npos) return name;
  const std::string path = variable("PATH");
  for (const std::string_view folder : absl::StrSplit(path, ':')) {
    const std::filesystem::path file = std::filesystem::path(folder) / name;
    if (access(file.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(file)) return file;
  }
  const std::string hint = std::filesystem::exists(name) ? "; did you mean ./" + name + "?" : "";
  throw std::invalid_argument("cannot run " + name + ": not found in PATH" + hint);
}

}  // namespace tutti::dp::launcher
