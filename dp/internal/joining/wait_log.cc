#include "tutti/dp/internal/joining/wait_log.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <utility>

#include "tutti/dp/internal/joining/background.h"
#include "tutti/dp/internal/joining/store_text.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

constexpr std::chrono::seconds kTick(1);
constexpr std::chrono::seconds kLongestSilence(60);
constexpr int kMostRangesNamed = 8;

}  // namespace

std::string name_absent(const std::vector<bool>& present) {
  std::string text;
  int ranges = 0;
  for (size_t rank = 0; rank < present.size(); ++rank) {
    if (present[rank]) continue;
    if (++ranges > kMostRangesNamed) {
      text += " and more";
      break;
    }
    const size_t first = rank;
    while (rank + 1 < present.size() && !present[rank + 1]) ++rank;
    text += c10::str(ranges > 1 ? ", " : "", first, rank > first ? c10::str(" to ", rank) : "");
  }
  if (text.empty()) return text;
  return (std::count(present.begin(), present.end(), false) == 1 ? "rank " : "ranks ") + text;
}

std::chrono::steady_clock::duration Reminder::waited() const {
  return std::chrono::steady_clock::now() - start_;
}

void Reminder::log(int rank, std::string_view whom, std::string_view call) {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(waited());
  TORCH_WARN("Tutti: rank ", rank, " has waited ", seconds.count(), " s in ", call, " for ", whom,
             ".");
  while (next_ <= seconds) next_ += std::min(next_, kLongestSilence);
}

WaitLog::Scope::Scope(WaitLog& log, std::string_view call) : log_(log) {
  const std::lock_guard lock(log_.mutex_);
  log_.waiting_ = true;
  ++log_.waits_;
  log_.call_ = call;
  log_.reminder_ = Reminder();
}

WaitLog::Scope::~Scope() {
  const std::lock_guard lock(log_.mutex_);
  log_.waiting_ = false;
}

WaitLog::WaitLog(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
    : store_(std::move(store)),
      rank_(rank),
      size_(size),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void WaitLog::watch(const std::stop_token& stop) {
  std::condition_variable_any sleep;
  std::unique_lock lock(mutex_);
  while (!sleep.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
    if (!waiting_ || reminder_.waited() < kTick) continue;
    const int64_t wait = waits_;
    const bool is_due = reminder_.is_due();
    if (wait == signed_wait_ && !is_due) continue;
    lock.unlock();
    const std::string whom = find_absent(wait);
    lock.lock();
    if (is_due && waiting_ && waits_ == wait) reminder_.log(rank_, whom, call_);
  }
}

// Signs the list of this wait, unless that is done, and reads it.
std::string WaitLog::find_absent(int64_t wait) {
  constexpr const char* kNoStore = "the others; the store on rank 0's machine does not answer";
  const auto is_answered = [&] { return list_.wait_for(kTick) == std::future_status::ready; };
  if (list_.valid() && !is_answered()) return kNoStore;
  std::vector<bool> present(size_);
  try {
    const bool sign = std::exchange(signed_wait_, wait) != wait;
    list_ = in_background([store = store_, key = c10::str("waiting/", wait), sign, rank = rank_] {
      if (sign) append_line(*store, key, std::to_string(rank));
      return read_text(*store, key);
    });
    if (!is_answered()) return kNoStore;
    const std::string list = list_.get();
    for (const auto line : base_internal::split(list, '\n')) {
      if (const auto rank = base_internal::parse_int(line)) present.at(*rank) = true;
    }
  } catch (const std::exception&) {
    return kNoStore;
  }
  const std::string absent = name_absent(present);
  return absent.empty() ? "the others; all have come, so one has stopped or the network is slow"
                        : absent;
}

}  // namespace tutti::dp::internal
