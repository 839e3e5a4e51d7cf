#include "tutti/internal/job/settings.h"

#include <cstddef>
#include <stdexcept>
#include <vector>

#include "tutti/internal/io/json.h"

namespace tutti::job {

void check_same_settings(const Settings& theirs, const Settings& ours, const std::string& they,
                         const std::string& we) {
  Settings all = theirs;
  all.insert(ours.begin(), ours.end());
  std::string text;
  for (const auto& [name, value] : all) {
    const bool is_theirs = theirs.contains(name), is_ours = ours.contains(name);
    if (is_theirs && is_ours && ours.at(name) == value) continue;
    text += (text.empty() ? they : "; it") + " has " +
            (is_theirs ? name + " " + value : "no " + name) + ", but " + we + " has " +
            (is_ours ? ours.at(name) : "none");
  }
  if (!text.empty()) throw std::runtime_error(text + ": give the same flags and data");
}

void check_ranks_agree(const dp::ProcessGroup& group, const Settings& settings) {
  const std::vector<std::string> all = group.all_gather(io::Json(settings).dump());
  for (size_t rank = 1; rank < all.size(); ++rank) {
    check_same_settings(io::parse_json(all[0]).get<Settings>(),
                        io::parse_json(all[rank]).get<Settings>(), "rank 0",
                        "rank " + std::to_string(rank));
  }
}

}  // namespace tutti::job
