#include "tutti/dp/internal/workers/rehearsal.h"

#include <utility>

namespace tutti::dp::internal {
namespace {

thread_local Rehearsal* current_rehearsal = nullptr;

c10::WarningHandler* handler_for(const Rehearsal* rehearsal) {
  static struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silent;
  return rehearsal ? &silent : c10::WarningUtils::get_warning_handler();
}

}  // namespace

Rehearsal::Scope::Scope(Rehearsal* rehearsal)
    : outer_(std::exchange(current_rehearsal, rehearsal)), warnings_(handler_for(rehearsal)) {}

Rehearsal::Scope::~Scope() { current_rehearsal = outer_; }

Rehearsal* Rehearsal::current() { return current_rehearsal; }

}  // namespace tutti::dp::internal
