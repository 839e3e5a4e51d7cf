#include "tutti/dp/internal/lockstep/device_share.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/dp/internal/transports/nccl.h"
#include "tutti/internal/base/launcher.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

// A short word that stands for the device in the whole job.
std::string job_wide_name(c10::Device device) {
  std::string name = nccl_identity(device);
  if (name.empty()) {
    name = device.str();
    // A build without CUDA's headers cannot ask the card.
    if (device.is_cuda()) name += base_internal::read_variable(std::getenv, "CUDA_VISIBLE_DEVICES");
  }
  return std::to_string(std::hash<std::string>()(host_name() + "/" + name));
}

}  // namespace

std::vector<size_t> share_of(const std::vector<std::vector<std::string>>& seen, int rank) {
  const auto& own = seen[rank];
  if (own.empty()) return {};
  const auto overlaps = [&](const std::vector<std::string>& other) {
    return std::ranges::find_first_of(other, own) != other.end();
  };
  const size_t sharers = std::ranges::count_if(seen, overlaps);
  const size_t place = std::count_if(seen.begin(), seen.begin() + rank, overlaps);

  // The ranks may number the same cards differently, so all follow the first one's order.
  const auto& order = *std::ranges::find_if(seen, overlaps);
  std::vector<size_t> positions(own.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::sort(positions, {}, [&](size_t position) {
    return std::pair(std::ranges::find(order, own[position]), position);
  });
  const size_t first = own.size() * place / sharers;
  const size_t last = std::max(first + 1, own.size() * (place + 1) / sharers);
  return {positions.begin() + first, positions.begin() + last};
}

std::vector<c10::Device> divide_devices(Control& control, const std::vector<c10::Device>& devices) {
  const auto held = control.hold();
  std::vector<std::string> names;
  for (const auto device : devices) names.push_back(job_wide_name(device));
  std::vector<std::vector<std::string>> seen;
  for (const auto& line :
       control.all_gather("the construction of a DataParallel's replicas", c10::Join(" ", names))) {
    auto& list = seen.emplace_back();
    for (const std::string_view name : base_internal::split(line, ' ')) {
      if (!name.empty()) list.emplace_back(name);
    }
  }
  std::vector<c10::Device> share;
  for (const size_t position : share_of(seen, control.rank())) share.push_back(devices[position]);
  return share;
}

}  // namespace tutti::dp::internal
