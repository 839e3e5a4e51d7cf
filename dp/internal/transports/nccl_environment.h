#pragma once

namespace tutti::dp::internal {

// Sets the variables that make c10d's NCCL group report a failure promptly, and leave the process
// alive so that we can throw. They are the only way to ask for that, and a group reads them when it
// is made. The user's own values stay.
void set_nccl_environment();

}  // namespace tutti::dp::internal
