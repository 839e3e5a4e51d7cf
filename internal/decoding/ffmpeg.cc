#include "tutti/internal/decoding/ffmpeg.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace tutti::decoding {
namespace {

// Playlists are left out, since they would make ffmpeg open other files.
constexpr const char* kFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,"
    "nistsphere,ogg,rm,shn,tak,tta,w64,wav,wv";

// The input is named as a file, not as a pipe, because an M4A's index may lie at its end.
// clang-format off
constexpr const char* kArguments[] = {
    "ffmpeg", "-nostdin", "-loglevel", "error", "-xerror",
    "-protocol_whitelist", "file", "-format_whitelist", kFormats, "-i", "file:/dev/stdin",
    "-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au", "pipe:1", nullptr};
// clang-format on

// True for success. A program that ignores SIGCHLD never learns the status.
bool wait_for(pid_t process) {
  int status = 0;
  while (::waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

std::unique_ptr<Ffmpeg> Ffmpeg::start(const File& input) {
  ::lseek(input.descriptor(), 0, SEEK_SET);
  File log = File::from_bytes({});
  int ends[2] = {-1, -1};
  File output(::pipe2(ends, O_CLOEXEC) == 0 ? ends[0] : -1);
  const File writing_end(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, writing_end.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log.descriptor(), STDERR_FILENO);
  // In our process group it would get the terminal's Ctrl-C, and fail the read that a trainer must
  // finish before it saves.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = 0;
  const int error = ::posix_spawnp(&process, kArguments[0], &actions, &attributes,
                                   const_cast<char* const*>(kArguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  // EACCES also comes from a folder on the PATH that may not be searched.
  if (error == ENOENT || error == EACCES || error == ENOTDIR) return nullptr;
  if (error != 0) {
    throw std::runtime_error("cannot start ffmpeg: " + std::generic_category().message(error));
  }
  return std::make_unique<Ffmpeg>(process, std::move(output), std::move(log));
}

Ffmpeg::Ffmpeg(pid_t process, File output, File log)
    : process_(process), output_(std::move(output)), log_(std::move(log)) {}

Ffmpeg::~Ffmpeg() {
  if (!output_) return;
  ::kill(process_, SIGKILL);
  wait_for(process_);
}

int Ffmpeg::await_output() const {
  pollfd request{.fd = output_->descriptor(), .events = POLLIN, .revents = 0};
  while (::poll(&request, 1, -1) < 0 && errno == EINTR) {
  }
  return request.fd;
}

std::optional<std::string> Ffmpeg::finish() {
  output_.reset();
  if (wait_for(process_)) return std::nullopt;
  // The first line has the cause, after a tag such as "[aac @ 0x55d0]".
  auto line = log_.read(0, 400);
  line = line.substr(0, line.find('\n'));
  while (line.starts_with('[') && line.find("] ") != std::string::npos) {
    line.erase(0, line.find("] ") + 2);
  }
  return line.empty() ? "it gave no reason" : line;
}

}  // namespace tutti::decoding
