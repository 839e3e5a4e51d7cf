#include "tutti/dp/apply/replica_error.h"

#include <c10/util/StringUtil.h>

#include <string>

#include "tutti/internal/base/errors.h"

namespace tutti::dp {
namespace {

std::string describe(size_t replica, c10::Device device, const std::exception_ptr& cause) {
  std::string message = base_internal::message_of(cause);
  const auto says = [&](const char* text) { return message.find(text) != std::string::npos; };
  if (says("same device") || says("two devices") || (says("Input type (") && !device.is_cpu())) {
    message += c10::str(
        "\nEverything that this replica uses must be on ", device,
        ". A tensor that is a plain member is not moved: pass it to register_buffer, or let the "
        "factory take the replica's device. Pass a captured tensor as an argument, with dp::shared "
        "if it has no batch axis.");
  } else if (says("Expected more than 1 value per channel")) {
    message +=
        "\nA shard may have a single row. BatchNorm modules then need dp::BatchNorm::kWholeBatch, "
        "and a direct call of functional::batch_norm needs dp::SyncBatchNorm or torch::batch_norm "
        "instead.";
  }
  return c10::str("replica ", replica, " on ", device, " failed: ", message);
}

}  // namespace

ReplicaError::ReplicaError(size_t replica, c10::Device device, const std::exception_ptr& cause)
    : std::runtime_error(describe(replica, device, cause)),
      replica_(replica),
      device_(device),
      cause_(cause) {}

}  // namespace tutti::dp
