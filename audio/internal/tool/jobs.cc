#include "tutti/audio/internal/tool/jobs.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <system_error>

#include "tutti/internal/decoding/container.h"
#include "tutti/internal/decoding/file.h"

namespace tutti::audio::tool {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

// The name counts too, so that a damaged recording is reported and not skipped.
bool looks_like_audio(const fs::path& path) {
  static const std::set<std::string> kExtensions = {
      ".aac", ".aif", ".aifc", ".aiff", ".amr",  ".au",  ".caf", ".flac", ".m4a",  ".mp2",
      ".mp3", ".mp4", ".oga",  ".ogg",  ".opus", ".sph", ".w64", ".wav",  ".webm", ".wma"};
  if (kExtensions.contains(extension_of(path))) return true;
  try {
    return !decoding::format_name(decoding::File::open(path)).empty();
  } catch (const std::runtime_error&) {
    return false;
  }
}

// `above` are the folders that lead here.
void add_folder(const fs::path& folder, const fs::path& out, const std::string& suffix, Jobs& jobs,
                std::vector<fs::path> above = {}) {
  std::error_code error;
  // A link back to one of those has nothing new.
  const auto is_this = [&](const fs::path& other) { return fs::equivalent(other, folder, error); };
  if (std::ranges::any_of(above, is_this)) return;
  above.push_back(folder);
  std::set<fs::directory_entry> entries;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.insert(*it);
  }
  if (error) jobs.list.push_back({folder, out, folder.string() + ": " + error.message()});
  for (const auto& entry : entries) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (entry.is_directory(error)) {
      add_folder(entry.path(), out / name, suffix, jobs, above);
    } else if (error) {
      // Such as a link to a disk that is not mounted.
      jobs.list.push_back({entry.path(), out, entry.path().string() + ": " + error.message()});
    } else if (!entry.is_other(error) && looks_like_audio(entry.path())) {
      jobs.list.push_back({entry.path(), out / (name + suffix)});
    } else {
      ++jobs.skipped;
    }
  }
}

}  // namespace

Jobs plan_jobs(const std::vector<fs::path>& inputs, const fs::path& out,
               const std::string& format) {
  if (inputs.empty()) throw std::invalid_argument("name an audio file or a folder; see --help");
  if (out.empty()) throw std::invalid_argument("--out is missing: give F.npy, F.png or a folder");
  if (!format.empty() && format != "npy" && format != "png") {
    throw std::invalid_argument("--format is '" + format + "'; it must be npy or png");
  }
  std::error_code error;
  const auto is_folder = [&](const fs::path& path) { return fs::is_directory(path, error); };
  if (const auto extension = extension_of(out); extension == ".npy" || extension == ".png") {
    if (inputs.size() > 1 || is_folder(inputs[0])) {
      throw std::invalid_argument("--out is the file " + out.string() +
                                  ", but several inputs or a folder need a folder");
    }
    if (!format.empty() && extension != "." + format) {
      throw std::invalid_argument("--format is " + format + ", but --out ends in " + extension);
    }
    return {.list = {{inputs[0], out}}};
  }
  // For one file, "out.csv" is far likelier a wish for that format than for a new folder.
  const bool names_file = out.has_extension() && inputs.size() == 1 && !is_folder(inputs[0]);
  if ((names_file || fs::exists(out, error)) && !is_folder(out)) {
    throw std::invalid_argument("--out is " + out.string() +
                                ", which is no folder and does not end in .npy or .png");
  }

  const std::string suffix = format == "png" ? ".png" : ".npy";
  Jobs jobs;
  for (const auto& input : inputs) {
    if (input == "-") {
      if (std::ranges::count(inputs, input) > 1) throw std::invalid_argument("- is given twice");
      jobs.list.push_back({input, out / ("stdin" + suffix)});
    } else if (is_folder(input)) {
      const size_t before = jobs.list.size();
      add_folder(input, out, suffix, jobs);
      if (jobs.list.size() == before) {
        jobs.list.push_back({input, out, input.string() + ": holds no audio files"});
      }
    } else {
      jobs.list.push_back({input, out / (input.filename().string() + suffix)});
    }
  }
  std::map<fs::path, fs::path> owners;
  for (auto& job : jobs.list) {
    if (!job.fault.empty()) continue;
    if (const auto [owner, fresh] = owners.emplace(job.output, job.input); !fresh) {
      job.fault = job.input.string() + ": " + job.output.string() + " is already the output of " +
                  owner->second.string();
    }
  }
  return jobs;
}

}  // namespace tutti::audio::tool
