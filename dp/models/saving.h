#pragma once

#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/dp/internal/optimizer/optimizer_state.h"
#include "tutti/dp/internal/transports/open_groups.h"
#include "tutti/dp/sharded_optimizer.h"

// For saving a run: any optimizer's state by parameter, and the health of a job's transports.
namespace tutti::dp::models {

// NOLINTBEGIN(misc-unused-using-decls)
using internal::Fields;
using internal::fields_of;
using internal::nested;
using internal::OptimizerAccess;
using internal::ParameterNames;
using internal::SavedParameter;
using internal::SavedState;
using internal::shape_of;
// NOLINTEND(misc-unused-using-decls)

// Null in a group of one.
inline internal::OpenGroups* nccl_groups_of(const ProcessGroup& group) {
  internal::Control* control = internal::control_of(group);
  return control ? &control->nccl_groups() : nullptr;
}

}  // namespace tutti::dp::models
