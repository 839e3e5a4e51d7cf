#include "tutti/dp/internal/transports/c10d_communicator.h"

#include <array>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/process.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

class C10dCommunicator final : public Communicator {
 public:
  C10dCommunicator(c10::intrusive_ptr<c10d::Backend> group, Membership membership,
                   c10::DeviceType type)
      : group_(std::move(group)), membership_(std::move(membership)), type_(type) {
    if (type_ == c10::kCUDA) membership_.nccl_groups->add(group_);
  }

  ~C10dCommunicator() override {
    // A forked child has none of the threads that the group would wait for.
    if (process_.is_forked()) std::ignore = group_.release();
    if (!group_ || type_ != c10::kCUDA) return;
    try {
      membership_.nccl_groups->close(group_, *membership_.broken);
    } catch (const std::exception& error) {
      TORCH_WARN("NCCL did not shut down cleanly: ", error.what());
    }
  }

  Wait broadcast(const at::Tensor& tensor, int root) override {
    c10d::BroadcastOptions options;
    options.rootRank = root;
    // As bytes, since Gloo and NCCL know only some dtypes.
    return start(tensor.view(at::kByte),
                 [&](auto& list) { return group_->broadcast(list, options); });
  }

  Wait reduce(const at::Tensor& tensor) override {
    return start(tensor, [&](auto& list) { return group_->allreduce(list); });
  }

  Wait reduce_to(const at::Tensor& tensor, int root) override {
    c10d::ReduceOptions options;
    options.rootRank = root;
    return start(tensor, [&](auto& list) { return group_->reduce(list, options); });
  }

  Wait all_gather(const at::Tensor& all, const at::Tensor& own) override {
    if (own.numel() == 0) return [] {};
    return start(all.view(at::kByte), own.view(at::kByte),
                 [&](auto& output, auto& input) { return group_->_allgather_base(output, input); });
  }

  Wait all_to_all(const at::Tensor& received, const std::vector<int64_t>& from,
                  const at::Tensor& sent, const std::vector<int64_t>& to) override {
    std::array bytes = {from, to};
    for (auto& sizes : bytes) {
      for (int64_t& size : sizes) size *= sent.element_size();
    }
    return start(received.view(at::kByte), sent.view(at::kByte), [&](auto& output, auto& input) {
      return group_->alltoall_base(output, input, bytes[0], bytes[1]);
    });
  }

 private:
  // In place.
  template <class Operation>
  Wait start(const at::Tensor& tensor, const Operation& operation) {
    if (tensor.numel() == 0) return [] {};
    return start(tensor, tensor, [&](auto& staged, auto& /*input*/) {
      std::vector list = {staged};
      return operation(list);
    });
  }

  template <class Operation>
  Wait start(const at::Tensor& output, const at::Tensor& input, const Operation& operation) {
    const bool is_staged = input.device().type() != type_;
    auto from = is_staged ? input.cpu() : input;
    auto to = is_staged ? from : output;
    if (is_staged && !output.is_same(input)) to = from.new_empty(output.sizes());
    c10::intrusive_ptr<c10d::Work> work;
    guarded([&] { work = operation(to, from); });
    return [this, work, output, from, to] {
      guarded([&] { work->wait(); });
      if (!to.is_same(output)) output.copy_(transport_internal::move_to(to, output.device()));
    };
  }

  template <class Action>
  void guarded(const Action& action) {
    std::string cause = "an earlier exchange failed";
    if (!*membership_.broken) {
      try {
        if (type_ == c10::kCUDA && group_->getError() != c10d::ErrorType::SUCCESS) {
          throw std::runtime_error("an NCCL operation failed or timed out");
        }
        return action();
      } catch (const std::exception& error) {
        cause = base_internal::message_of(error);
      }
    }
    *membership_.broken = true;
    throw std::runtime_error(c10::str("rank ", membership_.rank, " lost contact with the others: ",
                                      "one has died, or did not answer within ",
                                      membership_.timeout.count() / 1000.0, " s (", cause, ")"));
  }

  base_internal::OwningProcess process_;
  c10::intrusive_ptr<c10d::Backend> group_;
  Membership membership_;
  c10::DeviceType type_;
};

}  // namespace

std::unique_ptr<Communicator> adapt_c10d(c10::intrusive_ptr<c10d::Backend> group,
                                         const Membership& membership, c10::DeviceType type) {
  return std::make_unique<C10dCommunicator>(std::move(group), membership, type);
}

}  // namespace tutti::dp::internal
