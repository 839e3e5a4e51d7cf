#pragma once

#include <stdexcept>
#include <string>

namespace tutti::dp::internal {

// A program does something that cannot give the answer of one device. The message has the remedy.
class Refusal : public std::logic_error {
 public:
  // `cause` is a few words that name the kind of mistake, for dp::verify.
  Refusal(const char* cause, const std::string& message) : logic_error(message), cause_(cause) {}

  const char* cause() const { return cause_; }

 private:
  const char* cause_;
};

inline constexpr const char* kKeptTensor =
    "a tensor that was kept from inside an earlier call of a DataParallel covers only one shard, "
    "and cannot be differentiated. Return it as a result of that call, or detach() it";

// Throws std::logic_error: Options::shards cannot keep the bits with `what`.
[[noreturn]] inline void refuse_under_shards(const std::string& what, const char* remedy) {
  throw std::logic_error("Options::shards cannot keep the same bits with " + what + ". " + remedy +
                         ", or unset that option");
}

}  // namespace tutti::dp::internal
