#pragma once

#include <future>
#include <thread>
#include <utility>

namespace tutti::dp::internal {

// Runs `call` on a thread of its own. Unlike std::async, it lets the caller give up on the result:
// some of c10d's calls outlast their time-out, and none can be cancelled. So `call` must own all
// that it uses.
template <class Call>
auto in_background(Call call) {
  // The temporary releases what `call` owns before the caller goes on.
  std::packaged_task<decltype(call())()> task(
      [call = std::move(call)]() mutable { return Call(std::move(call))(); });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace tutti::dp::internal
