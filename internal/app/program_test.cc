#include "tutti/internal/app/program.h"

#include <absl/flags/flag.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/io/files.h"

ABSL_FLAG(int, width, 7, "How wide it is.");

namespace tutti::app {
namespace {

using ::testing::AllOf;
using ::testing::Eq;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;
using ::testing::Matcher;
using ::testing::Not;
using Arguments = std::vector<std::string>;
using Output = Matcher<const std::string&>;

// Flags and logging belong to the process, so each program runs in a child.
class Program : public ::testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] static void run(Arguments arguments,
                               const std::function<void(const Arguments&)>& body) {
    arguments.insert(arguments.begin(), "program");
    std::vector<char*> argv;
    for (std::string& argument : arguments) argv.push_back(argument.data());
    std::exit(run_main(static_cast<int>(argv.size()), argv.data(), "Usage: program", body));
  }
};

TEST_F(Program, PassesFlagsAndOtherArguments) {
  const auto body = [](const Arguments& rest) {
    LOG(INFO) << absl::GetFlag(FLAGS_width) << rest.at(0) << rest.at(1);
  };
  EXPECT_EXIT(run({"a", "--width=3", "b"}, body), ExitedWithCode(0), Output(Eq("3ab\n")));
}

TEST_F(Program, HelpListsItsOwnFlagsOnly) {
  const auto help = [] {
    std::cout.rdbuf(std::cerr.rdbuf());
    run({"--help"}, [](const Arguments&) { throw std::logic_error("ran"); });
  };
  EXPECT_EXIT(help(), ExitedWithCode(0),
              Output(AllOf(HasSubstr("Usage: program"), HasSubstr("--width (default: 7)"),
                           HasSubstr("How wide it is."), Not(HasSubstr("flagfile")))));
}

TEST_F(Program, TurnsALibTorchErrorIntoOneLine) {
  const auto body = [](const Arguments&) { TORCH_CHECK(false, "bad shape"); };
  EXPECT_EXIT(run({}, body), ExitedWithCode(1), Output(Eq("error: bad shape\n")));
}

TEST_F(Program, RefusesAnUnknownFlag) {
  EXPECT_EXIT(run({"--height=3"}, [](const Arguments&) {}), ExitedWithCode(1), "height");
}

TEST_F(Program, LogsToTheConsoleAndToAFile) {
  const std::filesystem::path file = ::testing::TempDir() + "/program.log";
  const auto body = [&](const Arguments&) {
    LOG(INFO) << "early";
    log_to_file(file);
    LOG(WARNING) << "careful";
    log_errors_only();
    LOG(INFO) << "quiet";
    throw std::runtime_error("broken");
  };
  EXPECT_EXIT(run({}, body), ExitedWithCode(1),
              Output(Eq("early\nwarning: careful\nerror: broken\n")));
  EXPECT_THAT(io::read_file(file, 1000),
              ::testing::MatchesRegex("[-0-9: ]+early\n[-0-9: ]+warning: careful\n"
                                      "[-0-9: ]+quiet\n[-0-9: ]+error: broken\n"));
}

TEST_F(Program, KeepsAFileNameOnItsLineOfTheLog) {
  const auto body = [](const Arguments&) {
    throw std::runtime_error("a\nerror: b\t\x1b[2J\xe9 is bad:\n  line 1");
  };
  EXPECT_EXIT(run({}, body), ExitedWithCode(1),
              Output(Eq("error: a\\nerror: b\\t\\x1b[2J\\xe9 is bad:\n  line 1\n")));
}

TEST(ShellWord, QuotesWhatAShellOrATerminalWouldActOn) {
  EXPECT_EQ(shell_word("/a/b.wav"), "/a/b.wav");
  EXPECT_EQ(shell_word("/it's"), R"('/it'\''s')");
  EXPECT_EQ(shell_word("/it's\n\\\x1b"), R"($'/it\'s\n\\\x1b')");
}

TEST(UserPath, IsRelativeToWhereTheCommandWasTyped) {
  setenv("HOME", "/home/user", 1);
  setenv("BUILD_WORKING_DIRECTORY", "/typed", 1);
  EXPECT_EQ(user_path("a/b"), "/typed/a/b");
  EXPECT_EQ(user_path("/a"), "/a");
  EXPECT_EQ(user_path("~/a"), "/home/user/a");
  EXPECT_EQ(user_path(""), "");
  unsetenv("BUILD_WORKING_DIRECTORY");
  EXPECT_EQ(user_path("a/b"), "a/b");
}

std::string shown(ProgressOptions options) {
  std::ostringstream stream;
  options.stream = &stream;
  options.line_interval = std::chrono::milliseconds(0);
  {
    Progress progress("Epoch 1", 3, options);
    progress.advance();
    progress.set_note("loss 2");
    progress.advance();
    progress.advance();
  }
  return stream.str();
}

TEST(Progress, WritesPlainLinesOffATerminal) {
  EXPECT_EQ(shown({.terminal = false}), "Epoch 1: 1/3\nEpoch 1: 2/3, loss 2\n");
}

TEST(Progress, DrawsAndErasesABarOnATerminal) {
  EXPECT_THAT(shown({.terminal = true}), AllOf(HasSubstr("\rEpoch 1 ["), Not(HasSubstr("\n")),
                                               ::testing::EndsWith("\r\033[K")));
}

TEST(Progress, SaysHowLongIsLeft) {
  std::ostringstream out;
  Progress progress("Task", 1L << 50, {.stream = &out, .terminal = false, .line_interval = {}});
  progress.advance();
  EXPECT_THAT(out.str(), ::testing::ContainsRegex(", about [0-9]+ s left\n"));
}

TEST(Progress, CanBeHidden) { EXPECT_EQ(shown({.visible = false, .terminal = true}), ""); }

}  // namespace
}  // namespace tutti::app
