#include <torch/torch.h>

#include <map>
#include <string>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/communicators/launch_environment.h"
#include "tutti/tests/support/checks.h"

namespace tutti::dp::internal {
namespace {

using testing::error_of;
using testing::says;
using Variables = std::map<std::string, std::string>;

LaunchEnvironment read(const Variables& variables) {
  return read_launch_environment([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}

TEST(LaunchEnvironment, ReadsTorchrunOpenMpiAndSlurm) {
  const auto torchrun = read({{"RANK", "2"},
                              {"WORLD_SIZE", " 4 "},
                              {"MASTER_ADDR", "node"},
                              {"MASTER_PORT", "1234"},
                              {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                              {"SLURM_PROCID", "0"},
                              {"SLURM_STEP_NUM_TASKS", "2"}});
  EXPECT_EQ(
      std::tie(torchrun.rank, torchrun.size, torchrun.address, torchrun.port, torchrun.agent_store),
      std::tuple(2, 4, "node", 1234, true));
  const auto mpi = read({{"OMPI_COMM_WORLD_RANK", "1"},
                         {"OMPI_COMM_WORLD_SIZE", "3"},
                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}});
  EXPECT_EQ(std::tie(mpi.rank, mpi.size, mpi.address), std::tuple(1, 3, "127.0.0.1"));
  const auto slurm =
      read({{"SLURM_PROCID", "5"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"MASTER_ADDR", "node"}});
  EXPECT_EQ(std::tie(slurm.rank, slurm.size, slurm.port), std::tuple(5, 8, 29500));
}

TEST(LaunchEnvironment, WithoutALauncherAProcessIsAlone) {
  EXPECT_EQ(read({}).size, 1);
  EXPECT_EQ(read({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).size, 1);
  EXPECT_THAT(ProcessGroup().all_gather("mine"), ::testing::ElementsAre("mine"));
}

TEST(LaunchEnvironment, NamesAVariableThatIsMalformedOrMissing) {
  const auto error = [](const Variables& variables) { return error_of([&] { read(variables); }); };
  EXPECT_THAT(error({{"RANK", "one"}, {"WORLD_SIZE", "2"}}), says("RANK is 'one'", "0 to 1"));
  EXPECT_THAT(error({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), says("RANK is '2'"));
  EXPECT_THAT(error({{"RANK", "0"}, {"WORLD_SIZE", "0"}}), says("WORLD_SIZE is '0'"));
  EXPECT_THAT(error({{"RANK", "0"}}), says("WORLD_SIZE is not"));
  EXPECT_THAT(error({{"WORLD_SIZE", "2"}}), says("RANK is not"));
  EXPECT_THAT(error({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), says("MASTER_ADDR"));
  EXPECT_THAT(
      error(
          {{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "node"}, {"MASTER_PORT", "70000"}}),
      says("MASTER_PORT is '70000'"));
}

}  // namespace
}  // namespace tutti::dp::internal
