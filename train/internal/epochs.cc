#include "tutti/train/internal/epochs.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

namespace tutti::train::internal {
namespace {

struct Epochs {
  // The latest epoch that was read in each order.
  std::map<std::string, int64_t> latest;
  std::pair<int64_t, int64_t> resumed_at;
  std::vector<std::string> resumed_orders;
};

thread_local Epochs epochs;

}  // namespace

void begin_epoch(const dp::Sampler& sampler, int64_t epoch, int64_t first_batch) {
  const std::string order = sampler.describe();
  const std::vector<std::string>& saved = epochs.resumed_orders;
  if (epochs.resumed_at == std::pair(epoch, first_batch) && !saved.empty() &&
      std::ranges::count(saved, order) == 0) {
    throw std::runtime_error(c10::str(
        "the checkpoint stands before batch ", first_batch, " of ", c10::Join(", or of ", saved),
        ", but this sampler has ", order, ", so items would be skipped or repeated. Give the same ",
        "data and options, or go on with a new epoch: ++at.epoch, at.batch = 0"));
  }
  epochs.latest[order] = epoch;
}

std::vector<std::string> orders_in(int64_t epoch) {
  std::vector<std::string> orders;
  for (const auto& [order, latest] : epochs.latest) {
    if (latest == epoch) orders.push_back(order);
  }
  return orders;
}

void resume_in(int64_t epoch, int64_t batch, std::vector<std::string> orders) {
  epochs.latest.clear();
  if (batch == 0) return;
  for (const std::string& order : orders) epochs.latest[order] = epoch;
  epochs.resumed_at = {epoch, batch};
  epochs.resumed_orders = std::move(orders);
}

}  // namespace tutti::train::internal
