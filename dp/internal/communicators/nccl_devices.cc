#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "tutti/dp/internal/communicators/nccl.h"

namespace tutti::dp::internal {
namespace {

using Clock = std::chrono::steady_clock;

std::string describe(ncclResult_t result) {
  return c10::str("NCCL failed: ", ncclGetErrorString(result), ". ", ncclGetLastError(nullptr),
                  " (NCCL_DEBUG=WARN says more)");
}

ncclDataType_t nccl_type(at::ScalarType type) {
  switch (type) {
    case at::kHalf:
      return ncclFloat16;
    case at::kBFloat16:
      return ncclBfloat16;
    case at::kFloat:
      return ncclFloat32;
    case at::kDouble:
      return ncclFloat64;
    default:
      throw std::invalid_argument(c10::str("NCCL cannot sum gradients of type ", type));
  }
}

// One thread issues each operation for all the GPUs, so they cannot disagree on the order.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const std::vector<c10::Device>& devices, std::chrono::milliseconds timeout)
      : timeout_(timeout), communicators_(devices.size()) {
    std::vector<int> indices;
    for (const auto device : devices) indices.push_back(device.index());
    const c10::cuda::CUDAGuard guard(devices[0]);
    // NCCL allocates outside LibTorch's cache.
    c10::cuda::CUDACachingAllocator::emptyCache();
    const auto result =
        ncclCommInitAll(communicators_.data(), static_cast<int>(indices.size()), indices.data());
    if (result != ncclSuccess) throw std::runtime_error(describe(result));
    watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  ~NcclCommunicator() override {
    // The watchdog stays until the last operation is over, so that a hung one cannot block us.
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return pending_.empty(); });
    }
    watchdog_ = {};
    for (auto* communicator : communicators_) ncclCommDestroy(communicator);
  }

  Wait broadcast(const std::vector<at::Tensor>& tensors, int root) override {
    return issue(tensors, [&](const at::Tensor& tensor, ncclComm_t comm, cudaStream_t stream) {
      void* data = tensor.data_ptr();
      return ncclBroadcast(data, data, tensor.nbytes(), ncclUint8, root, comm, stream);
    });
  }

  Wait reduce(const std::vector<at::Tensor>& tensors) override {
    const auto type = nccl_type(tensors[0].scalar_type());
    return issue(tensors, [&](const at::Tensor& tensor, ncclComm_t comm, cudaStream_t stream) {
      void* data = tensor.data_ptr();
      return ncclReduce(data, data, tensor.numel(), type, ncclSum, /*root=*/0, comm, stream);
    });
  }

 private:
  struct Pending {
    c10::Event done;
    Clock::time_point deadline;
  };

  template <class Operation>
  Wait issue(const std::vector<at::Tensor>& tensors, const Operation& operation) {
    std::vector<c10::cuda::CUDAStream> streams;
    for (const auto& tensor : tensors) {
      streams.push_back(c10::cuda::getCurrentCUDAStream(tensor.device().index()));
    }
    const std::lock_guard lock(mutex_);
    throw_if_failed();
    auto result = ncclGroupStart();
    for (size_t i = 0; i < tensors.size() && result == ncclSuccess; ++i) {
      result = operation(tensors[i], communicators_[i], streams[i]);
    }
    // The kernels reach their streams only here, so the events come after it.
    const auto ended = ncclGroupEnd();
    if (result == ncclSuccess) result = ended;
    if (result != ncclSuccess) fail(describe(result));
    throw_if_failed();
    for (const auto& stream : streams) {
      pending_.push_back({c10::Event(c10::kCUDA), Clock::now() + timeout_});
      pending_.back().done.record(stream);
    }
    return [this] {
      const std::lock_guard waiting(mutex_);
      throw_if_failed();
    };
  }

  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      changed_.wait_for(lock, stop, std::chrono::milliseconds(50), [] { return false; });
      try {
        inspect();
      } catch (const std::exception& error) {
        fail(error.what());
      }
      changed_.notify_all();
    }
  }

  void inspect() {
    while (!pending_.empty() && pending_.front().done.query()) pending_.pop_front();
    for (auto* communicator : communicators_) {
      ncclResult_t state = ncclSuccess;
      const auto asked = ncclCommGetAsyncError(communicator, &state);
      if (asked != ncclSuccess) state = asked;
      if (state != ncclSuccess) throw std::runtime_error(describe(state));
    }
    if (!pending_.empty() && Clock::now() > pending_.front().deadline) {
      throw std::runtime_error(c10::str("NCCL timed out after ", timeout_.count(), " ms"));
    }
  }

  // Aborting ends NCCL's kernels, which frees a host that is waiting for them.
  void fail(const std::string& message) {
    error_ = message + "; results since the last good step are invalid";
    for (auto* communicator : communicators_) ncclCommAbort(communicator);
    communicators_.clear();
    pending_.clear();
  }

  void throw_if_failed() const {
    if (!error_.empty()) throw std::runtime_error(error_);
  }

  const std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<ncclComm_t> communicators_;
  std::deque<Pending> pending_;
  std::string error_;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const std::vector<c10::Device>& devices,
                                                     std::chrono::milliseconds timeout) {
  return std::make_unique<NcclCommunicator>(devices, timeout);
}

}  // namespace tutti::dp::internal
