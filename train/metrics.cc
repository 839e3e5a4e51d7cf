#include "tutti/train/metrics.h"

#include <cerrno>
#include <fstream>
#include <system_error>

namespace tutti::train {

void append_metrics(const std::filesystem::path& folder, const Json& record) {
  const std::filesystem::path path = folder / "metrics.jsonl";
  std::ofstream file(path, std::ios::app);
  if (!(file << record.dump() + "\n" << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
}

}  // namespace tutti::train
