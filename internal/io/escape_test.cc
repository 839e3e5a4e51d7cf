#include "tutti/internal/io/escape.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <set>
#include <string>
#include <vector>

namespace tutti::io {
namespace {

TEST(Escape, LeavesTextOfAnyScriptAlone) {
  const std::string text = "my café/日本語 'x' 🙂\uFFFD.wav";
  EXPECT_EQ(escape(text), text);
  EXPECT_EQ(utf8_name(text + "\t\\"), text + "\t\\");
}

TEST(Escape, SpellsOutWhatWouldBreakALineOrSteerATerminal) {
  EXPECT_EQ(escape("\t\n\r\x1b[2J\x7f\u009b\u2028\\n"),
            R"(\t\n\r\x1b[2J\x7f\xc2\x9b\xe2\x80\xa8\\n)");
  EXPECT_EQ(escape("caf\xe9 \xe2\x80"), R"(caf\xe9 \xe2\x80)");
  EXPECT_EQ(escape_controls("\\\n"), R"(\\n)");
}

TEST(Escape, KeepsDistinctNamesDistinct) {
  std::vector<std::string> names = {""};
  for (size_t i = 0; names[i].size() < 5; ++i) {
    for (const char byte : std::string("\\xe9n\n\xe9\xe8")) names.push_back(names[i] + byte);
  }
  std::set<std::string> escaped, stored;
  for (const std::string& name : names) {
    escaped.insert(escape(name));
    stored.insert(utf8_name(name));
  }
  EXPECT_EQ(escaped.size(), names.size());
  EXPECT_EQ(stored.size(), names.size());
}

}  // namespace
}  // namespace tutti::io
