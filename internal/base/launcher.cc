#include "tutti/internal/base/launcher.h"

#include <algorithm>
#include <string_view>

#include "tutti/internal/base/text.h"

namespace tutti::base_internal {

std::string read_variable(const Lookup& lookup, const char* name) {
  const char* value = lookup(name);
  return std::string(strip(value ? value : ""));
}

const Launcher* find_launcher(const Lookup& lookup) {
  const auto text = [&](const char* name) { return read_variable(lookup, name); };
  // srun may repeat its numbers in MPICH's variables, but without the local size. MPICH in turn
  // starts its helpers with srun, whose numbers then count machines.
  const bool srun_set_pmi =
      text(kMpich.local_size).empty() && text(kMpich.size) == text(kSrun.size);
  for (const Launcher* launcher : {&kTorchrun, &kOpenMpi, &kMpich, &kSrun}) {
    if (launcher == &kMpich && srun_set_pmi) continue;
    if (!text(launcher->size).empty()) return launcher;
  }
  return nullptr;
}

bool may_share_machine(const Lookup& lookup) {
  const Launcher* launcher = find_launcher(lookup);
  if (!launcher || read_variable(lookup, launcher->size) == "1") return false;
  // srun lists every machine's count, as in "2(x3),1".
  const std::string counts = read_variable(lookup, launcher->local_size);
  return std::ranges::any_of(split(counts, ','), [](std::string_view count) {
    return count.substr(0, count.find('(')) != "1";
  });
}

}  // namespace tutti::base_internal
