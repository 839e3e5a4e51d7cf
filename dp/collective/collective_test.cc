#include <torch/torch.h>

#include <map>
#include <string>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/internal/base/launcher.h"
#include "tutti/tests/support/checks.h"

namespace tutti::dp::internal {
namespace {

using testing::error_of;
using testing::says;
using Variables = std::map<std::string, std::string>;

base_internal::Lookup lookup_in(const Variables& variables) {
  return [variables](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  };
}

LaunchEnvironment read(const Variables& variables) {
  return read_launch_environment(lookup_in(variables));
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

TEST(LaunchEnvironment, TellsMpichFromSrunThoughEachSetsTheOthersVariables) {
  const auto mpich = read({{"PMI_RANK", "2"}, {"PMI_SIZE", "3"}, {"MPI_LOCALNRANKS", "3"}});
  EXPECT_EQ(std::tie(mpich.rank, mpich.size, mpich.address), std::tuple(2, 3, "127.0.0.1"));
  const auto inside_slurm = read({{"PMI_RANK", "3"},
                                  {"PMI_SIZE", "4"},
                                  {"MPI_LOCALNRANKS", "4"},
                                  {"SLURM_PROCID", "0"},
                                  {"SLURM_STEP_NUM_TASKS", "1"},
                                  {"SLURM_STEP_TASKS_PER_NODE", "1"}});
  EXPECT_EQ(std::tie(inside_slurm.rank, inside_slurm.size), std::tuple(3, 4));
  const auto srun = read({{"PMI_RANK", "1"},
                          {"PMI_SIZE", "2"},
                          {"SLURM_PROCID", "1"},
                          {"SLURM_STEP_NUM_TASKS", "2"},
                          {"SLURM_STEP_TASKS_PER_NODE", "2"}});
  EXPECT_EQ(std::tie(srun.rank, srun.size, srun.address), std::tuple(1, 2, "127.0.0.1"));
}

TEST(LaunchEnvironment, KnowsWhereTheOtherRanksAreOnlyIfTheLauncherSaysSo) {
  // Whether there are several machines, and whether this one may have several ranks.
  const auto layout = [](const char* tasks_per_node) {
    const Variables variables = {{"SLURM_PROCID", "0"},
                                 {"SLURM_STEP_NUM_TASKS", "4"},
                                 {"SLURM_STEP_TASKS_PER_NODE", tasks_per_node},
                                 {"MASTER_ADDR", "localhost"}};
    return std::pair(read(variables).several_machines,
                     base_internal::may_share_machine(lookup_in(variables)));
  };
  EXPECT_EQ(layout("4"), std::pair(false, true));
  EXPECT_EQ(layout("2,1(x2)"), std::pair(true, true));
  EXPECT_EQ(layout("1(x4)"), std::pair(true, false));
  EXPECT_EQ(layout(""), std::pair(false, true));
  EXPECT_FALSE(base_internal::may_share_machine(lookup_in({})));
  EXPECT_FALSE(base_internal::may_share_machine(lookup_in({{"WORLD_SIZE", "1"}})));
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
