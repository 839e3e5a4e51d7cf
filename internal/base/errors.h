#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <string>
#include <string_view>

#include "tutti/internal/base/text.h"

// Exceptions as values: their text for a message, and catching one so that other ranks can hear of
// it before it is thrown again.
namespace tutti::base_internal {

// The message, without the stack trace that LibTorch appends.
inline std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  const std::string_view text = torch_error ? torch_error->what_without_backtrace() : error.what();
  // Other exceptions may quote the whole text of LibTorch's.
  return std::string(strip(text.substr(0, text.find("\nException raised from "))));
}

inline std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& standard) {
    return message_of(standard);
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

// Runs `action`, and returns what it threw, or null.
template <class Action>
std::exception_ptr attempt(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace tutti::base_internal
