#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tutti/internal/decoding/ffmpeg_log.h"
#include "tutti/internal/decoding/file.h"

namespace tutti::decoding {

// An ffmpeg process that turns an audio track into AU on a pipe, with silence in the gaps of its
// time stamps. The file is its standard input, so no text of the user's reaches its arguments. The
// destructor ends it.
class Ffmpeg {
 public:
  // Without a track, ffmpeg chooses. `new_clock_seconds` is as in Part. Null if there is no ffmpeg
  // on the PATH.
  static std::unique_ptr<Ffmpeg> start(const File& input, std::optional<int64_t> track,
                                       double new_clock_seconds);

  Ffmpeg(pid_t process, File output, File log);
  Ffmpeg(const Ffmpeg&) = delete;
  Ffmpeg& operator=(const Ffmpeg&) = delete;
  ~Ffmpeg();

  // Returns the pipe, once it has data or has ended.
  int await_output() const;

  // Once there is output, it has the tracks and the lead. A gap shows at the end.
  FfmpegLog log() const;

  // Closes the pipe and waits for the process. Returns its complaint if it failed.
  std::optional<std::string> finish();

 private:
  pid_t process_;
  std::optional<File> output_;
  File log_;
};

}  // namespace tutti::decoding
