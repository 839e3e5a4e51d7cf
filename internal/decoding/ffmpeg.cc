#include "tutti/internal/decoding/ffmpeg.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace tutti::decoding {
namespace {

// Playlists are left out, since they would make ffmpeg open other files.
constexpr const char* kFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,"
    "nistsphere,ogg,rm,shn,tak,tta,w64,wav,wv";

constexpr int64_t kMostLogBytes = 1 << 26;

// aresample fills the gaps in the time stamps. Before it, asetpts makes new stamps:
// - They follow the count of samples, except at a gap. aresample would drop samples wherever the
//   stamps fall behind.
// - It prints the first time, so that the reader can add the silence before it. aresample's
//   first_pts would add it all again whenever the track changes its rate or channels.
// - At a gap that is too long for aresample, which holds it in memory, it shifts the rest past
//   1e12 s. There aselect prints the gap as an error, and drops the audio.
// Variable 0 shifts the current clock onto the first, and 1 is the time by the count. 2 is how far
// this frame's stamp is ahead of that, and 3 the same for the frame before.
std::string clock_filter(double new_clock_seconds) {
  return "asetpts='if(not(N),st(1,print(T)));st(2,T+ld(0)-ld(1));"
         "if(lt(ld(2)-ld(3),-0.25)+gt(ld(2)," +
         std::to_string(static_cast<int64_t>(std::min(new_clock_seconds, 1e15))) +
         "),st(0,ld(1)-T);st(2,0));"
         "if(gt(ld(2),600),st(0,ld(0)+1e12-ld(1));st(1,1e12));"
         "if(gt(ld(2),0.1),st(1,ld(1)+ld(2));st(2,0));"
         "st(3,ld(2));round((st(1,ld(1)+NB_SAMPLES/SR)-NB_SAMPLES/SR)/TB)',"
         "aselect='if(gt(t,1e12)*not(ld(0)),st(0,print(t-1e12,16)));not(ld(0))',"
         "aresample=async=1";
}

// The input is named as a file, not as a pipe, because an M4A's index may lie at its end. Without
// -copyts, ffmpeg would start an MPEG stream's clock at its audio. It would also look for a track
// only in the first five seconds.
std::vector<std::string> ffmpeg_arguments(std::optional<int64_t> track, double new_clock_seconds) {
  // clang-format off
  std::vector<std::string> arguments = {
      "ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info", "-xerror",
      "-protocol_whitelist", "file", "-format_whitelist", kFormats, "-copyts",
      "-analyzeduration", "3600000000", "-probesize", "100000000",
      "-i", "file:/dev/stdin", "-map_metadata", "-1", "-map_chapters", "-1",
      "-af", clock_filter(new_clock_seconds), "-c:a", "pcm_f32be", "-f", "au", "pipe:1"};
  // clang-format on
  if (track) arguments.insert(arguments.end() - 1, {"-map", "0:a:" + std::to_string(*track)});
  return arguments;
}

// The log must be free of colours, whatever the user's ffmpeg is set to.
std::vector<char*> ffmpeg_environment() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("AV_LOG_FORCE_")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

// True for success. A program that ignores SIGCHLD never learns the status.
bool wait_for(pid_t process) {
  int status = 0;
  while (::waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

std::unique_ptr<Ffmpeg> Ffmpeg::start(const File& input, std::optional<int64_t> track,
                                      double new_clock_seconds) {
  std::vector<std::string> words = ffmpeg_arguments(track, new_clock_seconds);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const std::vector<char*> environment = ffmpeg_environment();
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
  const int error = ::posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(),
                                   environment.data());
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

FfmpegLog Ffmpeg::log() const {
  return parse_ffmpeg_log(log_.read(0, std::min(log_.size(), kMostLogBytes)));
}

std::optional<std::string> Ffmpeg::finish() {
  output_.reset();
  if (wait_for(process_)) return std::nullopt;
  const FfmpegLog said = log();
  return said.error.empty() ? "it gave no reason" : said.error;
}

}  // namespace tutti::decoding
