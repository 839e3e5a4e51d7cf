#include "tutti/dp/internal/joining/job_identity.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string_view>
#include <system_error>

#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

using base_internal::Lookup;
using base_internal::read_variable;

// Empty if the process is gone or hidden.
std::string read_process_file(const std::string& process, const char* name) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + process + "/" + name).rdbuf();
  return text.str();
}

std::string parent_of(const std::string& process) {
  std::istringstream status(read_process_file(process, "status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::string(base_internal::strip(line.substr(5)));
  }
  return "";
}

std::string program_of(const std::string& command) {
  return std::filesystem::path(command.substr(0, command.find('\0'))).filename();
}

// MPICH sets no variable for the job, and ends one whose rank asks over PMI without using MPI. But
// the helper that starts a machine's ranks has the address of its mpiexec as an argument.
std::string mpiexec_address() {
  for (auto process = parent_of("self"); !process.empty(); process = parent_of(process)) {
    const std::string command = read_process_file(process, "cmdline");
    if (program_of(command) != "hydra_pmi_proxy") continue;
    const auto words = base_internal::split(command, '\0');
    const auto flag = std::ranges::find(words, std::string_view("--control-port"));
    if (words.end() - flag > 1) return std::string(flag[1]);
  }
  return "";
}

// Empty if the launcher gives none.
std::string launchers_name(const Lookup& lookup) {
  const auto text = [&](const char* name) { return read_variable(lookup, name); };
  const auto labelled = [](const char* label, const std::string& id) {
    return id.empty() ? id : label + id;
  };
  const base_internal::Launcher* launcher = base_internal::find_launcher(lookup);
  if (launcher == &base_internal::kOpenMpi) return labelled("Open MPI's ", text("PMIX_NAMESPACE"));
  if (launcher == &base_internal::kMpich) return labelled("MPICH's at ", mpiexec_address());
  if (launcher == &base_internal::kSrun && !text("SLURM_JOB_ID").empty())
    return "Slurm's step " + text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID");
  if (launcher != &base_internal::kTorchrun) return "";

  if (const std::string run = text("TORCHELASTIC_RUN_ID"); !run.empty()) {
    if (run != "none") return "torchrun's run " + run;
    // That is every run's default. A lone agent has chosen or taken the port for itself.
    return text(launcher->local_size) == text(launcher->size) ? "a lone torchrun's" : "";
  }
  // A script may have copied RANK and WORLD_SIZE from the launcher that started it.
  const Lookup outer = [&](const char* name) {
    return name == std::string_view(launcher->size) ? nullptr : lookup(name);
  };
  const base_internal::Launcher* source = base_internal::find_launcher(outer);
  return source && text(source->size) == text(launcher->size) ? launchers_name(outer) : "";
}

std::string checksum_of(const std::string& text) {
  return std::to_string(std::hash<std::string>()(text));
}

}  // namespace

JobIdentity identify_job(const Lookup& lookup, bool by_arguments) {
  const std::string given = read_variable(lookup, "TUTTI_JOB_ID");
  if (!given.empty()) return {.name = "TUTTI_JOB_ID=" + given};
  if (const std::string name = launchers_name(lookup); !name.empty()) return {.name = name};

  const std::string command = read_process_file("self", "cmdline");
  if (!by_arguments) return {.name = "the program " + program_of(command)};
  const std::string arguments = command.substr(std::min(command.find('\0'), command.size()));
  // The folder may have been deleted.
  std::error_code ignored;
  return {.name = program_of(command) + " with arguments of checksum " + checksum_of(arguments),
          .host = checksum_of(host_name()),
          .folder = checksum_of(std::filesystem::current_path(ignored))};
}

bool is_same_job(const JobIdentity& a, const JobIdentity& b) {
  return a.name == b.name && (a.host != b.host || a.folder == b.folder);
}

std::string format_job(const JobIdentity& job) {
  return job.host + " " + job.folder + " " + job.name;
}

JobIdentity parse_job(const std::string& text) {
  JobIdentity job;
  std::istringstream words(text);
  std::getline(words >> job.host >> job.folder >> std::ws, job.name, '\0');
  return job;
}

}  // namespace tutti::dp::internal
