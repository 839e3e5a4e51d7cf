#include "tutti/audio/internal/tool/convert.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tutti/audio/read.h"
#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/base/errors.h"

namespace tutti::audio::tool {
namespace {

// Unlike LibTorch's own handler, the log escapes the file names in a message.
struct LoggedWarnings final : c10::WarningHandler {
  void process(const c10::Warning& warning) override { LOG(WARNING) << warning.msg(); }
};

// Returns why it failed, starting with the input's name.
std::optional<std::string> attempt(const Job& job, const Extractor& extractor,
                                   const ReadOptions& reading, bool overwrite) {
  if (!job.fault.empty()) return job.fault;
  const bool piped = job.input == "-";
  const std::string name = (piped ? "standard input" : job.input.string()) + ": ";
  std::error_code ignored;
  if (!overwrite && std::filesystem::exists(job.output, ignored)) {
    return name + job.output.string() + " exists; --overwrite replaces it";
  }
  LoggedWarnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
  try {
    extractor.write((piped ? read(std::cin, reading) : read(job.input, reading)).samples,
                    job.output);
    return std::nullopt;
  } catch (const std::exception& error) {
    const std::string message = base_internal::message_of(error);
    return message.starts_with(name) ? message : name + message;
  }
}

}  // namespace

int64_t convert(const std::vector<Job>& jobs, const Settings& settings,
                const device::Placement& placement, bool overwrite) {
  // With fewer files than devices, fewer workers get more threads each.
  device::Placement used = placement;
  while (used.devices.size() > std::max<size_t>(jobs.size(), 1)) used.devices.pop_back();
  std::vector<Extractor> extractors;
  for (const c10::Device device : used.devices) {
    const bool repeated = !extractors.empty() && device == used.devices[extractors.size() - 1];
    extractors.push_back(repeated ? extractors.back() : Extractor(settings, device));
  }

  std::atomic<size_t> next = 0;
  std::mutex mutex;
  app::Progress progress("Features", std::ssize(jobs));
  int64_t failures = 0;
  const auto work = [&](const Extractor& extractor) {
    for (size_t index = next++; index < jobs.size(); index = next++) {
      const auto fault = attempt(jobs[index], extractor, settings.reading, overwrite);
      const std::lock_guard lock(mutex);
      if (fault) {
        LOG(ERROR) << *fault;
        ++failures;
      }
      progress.advance();
    }
  };
  dp::parallel_apply(used, work, extractors);
  return failures;
}

}  // namespace tutti::audio::tool
