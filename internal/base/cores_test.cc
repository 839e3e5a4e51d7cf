#include "tutti/internal/base/cores.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <utility>

namespace tutti::base_internal {
namespace {

class Cgroup : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }

  void join_v2(const std::string& group, const std::string& mounted = "/") const {
    write("proc/self/cgroup", "0::" + group);
    write("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 " + mounted +
                                     " /cg rw shared:4 - cgroup2 cgroup2 rw");
  }

  const std::filesystem::path root_ = std::filesystem::path(::testing::TempDir()) / "root";
};

TEST_F(Cgroup, TheTightestAncestorCountsInV2) {
  join_v2("/a/b/c");
  write("cg/a/cpu.max", "400000 100000");
  write("cg/a/b/cpu.max", "125000 50000");
  write("cg/a/b/c/cpu.max", "max 100000");
  write("cg/a/sibling/cpu.max", "10000 100000");
  EXPECT_EQ(cgroup_quota(root_), 2.5);
}

TEST_F(Cgroup, TheTightestAncestorCountsInV1) {
  write("proc/self/cgroup", "4:cpuset:/other\n3:cpu,cpuacct:/a/b\n0::/");
  write("proc/self/mountinfo",
        "31 20 0:27 / /cg/set rw - cgroup cgroup rw,cpuset\n"
        "32 20 0:28 / /cg/my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct");
  for (const auto& [group, quota] : {std::pair{"my cpu/a", "300000"},
                                     {"my cpu/a/b", "-1"},
                                     {"my cpu/other", "100"},
                                     {"set/a", "100"}}) {
    write("cg/" + std::string(group) + "/cpu.cfs_quota_us", quota);
    write("cg/" + std::string(group) + "/cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(cgroup_quota(root_), 3);
}

TEST_F(Cgroup, AContainerMountsOnlyItsSubtree) {
  join_v2("/docker/abc/job", "/docker/abc");
  write("cg/cpu.max", "600000 100000");
  EXPECT_EQ(cgroup_quota(root_), 6);
  write("cg/job/cpu.max", "200000 100000");
  EXPECT_EQ(cgroup_quota(root_), 2);
}

TEST_F(Cgroup, MissingOrMalformedFilesMeanNoQuota) {
  EXPECT_EQ(cgroup_quota(root_), std::nullopt);
  join_v2("/");
  for (const char* text : {"max 100000", "", "100000", "100000 0", "many words"}) {
    write("cg/cpu.max", text);
    EXPECT_EQ(cgroup_quota(root_), std::nullopt) << text;
  }
  write("proc/self/mountinfo", "- cgroup2\n1 2 3 4 5 -");
  EXPECT_EQ(cgroup_quota(root_), std::nullopt);
}

TEST_F(Cgroup, AQuotaLowersTheCoresToAtLeastOne) {
  const int unlimited = usable_cores(root_);
  join_v2("/");
  for (const auto& [text, cores] :
       {std::pair{"10000 100000", 1}, {"190000 100000", 1}, {"9000000000000 1", unlimited}}) {
    write("cg/cpu.max", text);
    EXPECT_EQ(usable_cores(root_), cores) << text;
  }
}

}  // namespace
}  // namespace tutti::base_internal
