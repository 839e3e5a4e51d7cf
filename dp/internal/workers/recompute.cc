#include "tutti/dp/internal/workers/recompute.h"

#include <c10/core/GradMode.h>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/refusal.h"

namespace tutti::dp::internal {

// A hook or a gradient's formula runs without grad mode, and a recomputation with it.
void check_draw() {
  const auto* context = ReplicaContext::current();
  if (!context || !context->random || !context->is_in_backward() || !c10::GradMode::is_enabled())
    return;
  throw Refusal("a block that is recomputed by hand",
                "a block that is recomputed in the backward pass would draw other random numbers "
                "than in forward, since a replica does not use the default generator. Use "
                "dp::checkpoint (tutti/dp/checkpoint.h) for it");
}

}  // namespace tutti::dp::internal
