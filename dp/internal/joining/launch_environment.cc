#include "tutti/dp/internal/joining/launch_environment.h"

#include <optional>
#include <stdexcept>

#include "tutti/internal/base/launcher.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {

LaunchEnvironment read_launch_environment(const std::function<const char*(const char*)>& lookup) {
  const std::string variable = "the environment variable ";
  const auto text = [&](const char* name) { return base_internal::read_variable(lookup, name); };
  const auto number = [&](const char* name, int least, int most) -> std::optional<int> {
    if (text(name).empty()) return std::nullopt;
    const auto value = base_internal::parse_int(text(name));
    if (value && *value >= least && *value <= most) return value;
    throw std::invalid_argument(variable + name + " is '" + text(name) +
                                "'; it must be a whole number from " + std::to_string(least) +
                                " to " + std::to_string(most));
  };
  if (!text("RANK").empty() && text("WORLD_SIZE").empty()) {
    throw std::invalid_argument("the environment variable RANK is set but WORLD_SIZE is not");
  }

  LaunchEnvironment result;
  const auto* launcher = base_internal::find_launcher(lookup);
  if (!launcher) return result;
  result.size = *number(launcher->size, 1, kMaxRanks);
  const auto rank = number(launcher->rank, 0, result.size - 1);
  if (result.size == 1) return result;
  if (!rank) {
    throw std::invalid_argument(variable + launcher->size + " is set but " + launcher->rank +
                                " is not");
  }
  result.rank = *rank;
  const bool one_machine = text(launcher->local_size) == text(launcher->size);
  result.several_machines = !one_machine && !text(launcher->local_size).empty();
  if (!text("MASTER_ADDR").empty()) {
    result.address = text("MASTER_ADDR");
  } else if (!one_machine) {
    throw std::invalid_argument("set the environment variable MASTER_ADDR to rank 0's host");
  }
  result.port = number("MASTER_PORT", 1, 65535).value_or(result.port);
  result.agent_store = text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return result;
}

LaunchEnvironment given_environment(int rank, int size, const std::string& address) {
  const std::string text(base_internal::strip(address));
  const size_t colon = text.rfind(':');
  std::string host = text.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  const int port =
      colon == std::string::npos ? 0 : base_internal::parse_int(text.substr(colon + 1)).value_or(0);
  if (host.empty() || port < 1 || port > 65535 ||
      host.find_first_of(has_brackets ? "/ " : ":/ []") != std::string::npos) {
    throw std::invalid_argument("ProcessGroup::join got the address '" + address +
                                "'; it must be rank 0's host and a port from 1 to 65535, as in "
                                "'node0:29500' or '[::1]:29500'");
  }
  return {.rank = rank,
          .size = size,
          .address = host,
          .port = static_cast<uint16_t>(port),
          .is_given = true};
}

}  // namespace tutti::dp::internal
