#include "tutti/internal/app/logging.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/internal/io/escape.h"

namespace tutti::app {
namespace {

constexpr size_t kMaxEarlyLines = 1000;

// Messages quote file names, which must neither steer the terminal nor pass for a message.
std::string printable(std::string_view message) {
  constexpr std::string_view kContinued = "\n  ";
  return absl::StrJoin(
      absl::StrSplit(message, kContinued), kContinued,
      [](std::string* out, std::string_view line) { *out += io::escape_controls(line); });
}

class Sink : public google::LogSink {
 public:
  using google::LogSink::send;

  void send(google::LogSeverity severity, const char* /*path*/, const char* /*file*/, int /*line*/,
            const google::LogMessageTime& time, const char* message, size_t size) override {
    const char* label = severity == google::GLOG_INFO      ? ""
                        : severity == google::GLOG_WARNING ? "warning: "
                                                           : "error: ";
    const std::string text = label + printable({message, size}) + "\n";
    std::ostringstream stamped;
    stamped << std::put_time(&time.tm(), "%F %T ") << text;

    const std::scoped_lock lock(mutex_);
    if (!errors_only_ || severity >= google::GLOG_ERROR) {
      // A progress bar may hold the terminal's last line.
      std::cerr << (isatty(STDERR_FILENO) != 0 ? "\r\033[K" + text : text);
    }
    if (file_.is_open()) {
      file_ << stamped.str() << std::flush;
    } else if (early_.size() < kMaxEarlyLines) {
      early_.push_back(stamped.str());
    }
  }

  void open(const std::filesystem::path& path) {
    const std::scoped_lock lock(mutex_);
    file_ = std::ofstream(path, std::ios::app);
    if (!file_) throw std::runtime_error("cannot write the log file " + path.string());
    for (const std::string& line : early_) file_ << line;
    file_.flush();
    early_.clear();
  }

  void keep_errors_only() { errors_only_ = true; }

 private:
  std::mutex mutex_;
  std::ofstream file_;
  std::vector<std::string> early_;
  std::atomic<bool> errors_only_ = false;
};

// Never destroyed, since threads may log while the process exits.
Sink& installed_sink() {
  static Sink* const sink = [] {
    if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("tutti");
    for (const auto severity :
         {google::GLOG_INFO, google::GLOG_WARNING, google::GLOG_ERROR, google::GLOG_FATAL}) {
      google::SetLogDestination(severity, "");
    }
    google::SetStderrLogging(google::GLOG_FATAL);
    auto* created = new Sink;
    google::AddLogSink(created);
    return created;
  }();
  return *sink;
}

}  // namespace

void start_logging() { installed_sink(); }

void log_to_file(const std::filesystem::path& file) { installed_sink().open(file); }

void log_errors_only() { installed_sink().keep_errors_only(); }

}  // namespace tutti::app
