#pragma once

#include <string>

#include "tutti/internal/base/launcher.h"

// Tells one job from another, since an address and a port do not: two jobs may be given the same.
namespace tutti::dp::internal {

struct JobIdentity {
  // For people too. Other jobs can read it, so it has no argument of the program in clear.
  std::string name;
  // Checksums, for a job that no launcher has named.
  std::string host = "-";
  std::string folder = "-";
};

// TUTTI_JOB_ID, or else the launcher's name for the job, or else this process's command line.
// Without `by_arguments` only the program's name counts, since the rank may be among them.
JobIdentity identify_job(const base_internal::Lookup& lookup, bool by_arguments = true);

// Folders are compared only on one host, since machines may be laid out differently.
bool is_same_job(const JobIdentity& a, const JobIdentity& b);

// An identity as text, to be sent to the other ranks, and back.
std::string format_job(const JobIdentity& job);
JobIdentity parse_job(const std::string& text);

}  // namespace tutti::dp::internal
