#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace tutti::dp::internal {

// The values that buffers had when a training step began, so that a step which is skipped can be
// taken back. Whatever is about to write buffers notes them, and whatever decides on the step
// settles them. A step belongs to the thread that runs the loop. Thread-safe.
class BufferJournal {
 public:
  // Buffers are noted only while a result of this lives.
  static std::shared_ptr<BufferJournal> open();

  // Keeps the first values since the last settle(), unless `parameters` have changed since: then
  // there has been a step that nobody settled.
  static void note(const std::vector<at::Tensor>& buffers,
                   const std::vector<at::Tensor>& parameters,
                   std::thread::id loop = std::this_thread::get_id());

  // Ends the calling thread's step.
  void settle(bool take_back);

 private:
  struct Entry {
    at::Tensor buffer;
    at::Tensor values;
    // A trainable parameter, if there is one, and its version then.
    at::Tensor witness;
    int64_t version = 0;
    // Passes without gradients alone may be no part of the step, as when BatchNorm is calibrated.
    // Their values are taken back only if they are not finite.
    bool trains = false;
  };
  using Entries = std::map<const void*, Entry>;

  std::mutex mutex_;
  std::map<std::thread::id, Entries> steps_;
};

}  // namespace tutti::dp::internal
