#pragma once

// The command line of the examples that fine-tune.

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using Json = nlohmann::json;

void check(bool holds, const auto&... message) {
  if (!holds) throw std::runtime_error(c10::str(message...));
}

// Each flag has the type of its default.
inline Json read_flags(Json flags, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string name = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    check(equals != std::string::npos && flags.contains(name), "'", word,
          "' is not --NAME=VALUE for one of ", flags.dump());
    const std::string text = word.substr(equals + 1);
    const Json value = flags[name].is_string() ? Json(text) : Json::parse(text, nullptr, false);
    check(
        value.type() == flags[name].type() || (flags[name].is_number_float() && value.is_number()),
        "--", name, " takes a value like ", flags[name].dump());
    flags[name] = value;
  }
  return flags;
}

// For the end of main.
inline int report(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  std::cerr << "error: " << (from_torch ? from_torch->what_without_backtrace() : error.what())
            << '\n';
  return 1;
}
