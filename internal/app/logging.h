#pragma once

// Include glog only through this header. c10 defines the same macros, and its lines would miss
// the log file; so c10 goes first, whatever the includer's order, and its macros are dropped.
#include <c10/util/Logging.h>

#include <filesystem>

#undef CHECK
#undef DCHECK
#undef DLOG
#undef LOG
#undef LOG_IF
#undef VLOG
#undef VLOG_IF
#undef VLOG_IS_ON
#include <glog/logging.h>

// Where LOG(INFO), LOG(WARNING) and LOG(ERROR) go. All functions are thread-safe.
//
// Control characters in a message are escaped. So is a line break, unless two spaces follow it.
namespace tutti::app {

// Sends the lines to standard error, bare but for a "warning: " or "error: " in front, and keeps
// glog from writing files of its own. run_main calls it; further calls do nothing.
void start_logging();

// Also appends the lines to `file`, with their times, starting with the first thousand that were
// logged before this call. Throws std::runtime_error if the file cannot be opened.
void log_to_file(const std::filesystem::path& file);

// From now on only errors reach standard error. For ranks that would repeat what rank 0 says.
void log_errors_only();

}  // namespace tutti::app
