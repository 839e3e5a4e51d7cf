#include "tutti/nas/internal/formats/macro_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <stdexcept>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/io/text.h"
#include "tutti/train/weights.h"

namespace tutti::nas {
namespace {

constexpr const char* kEightDigits = "eight digits from 0 to 2, such as \"12010210\"";

bool is_eight_digits(std::string_view text) {
  return std::ssize(text) == kMacroLayers && text.find_first_not_of("012") == std::string::npos;
}

Choices from_digits(std::string_view digits) {
  Choices choices;
  for (const char digit : digits) choices.push_back(digit - '0');
  return choices;
}

Choices read_layers(const io::JsonFields& fields) {
  const io::Json& layers = fields["layers"];
  fields.require(layers.is_string() && is_eight_digits(layers.get<std::string>()), "layers",
                 kEightDigits);
  return from_digits(layers.get<std::string>());
}

}  // namespace

std::string internal::macro_json_text(const Choices& choices) {
  return kMacroGenotypeFormat.stamp({{"layers", MacroSpace().genotype(choices)}}).dump(2) + "\n";
}

bool internal::is_macro_genotype(std::string_view text) {
  const std::string plain(absl::StripAsciiWhitespace(io::plain_text(std::string(text))));
  if (!plain.starts_with('{'))
    return !plain.empty() && std::ranges::all_of(plain, absl::ascii_isdigit);
  return absl::StrContains(plain, "\"layers\"") ||
         absl::StrContains(plain, kMacroGenotypeFormat.type);
}

io::Json internal::task_to_json(const ImageTask& task) {
  return {{"channels", task.channels},
          {"height", task.height},
          {"width", task.width},
          {"classes", task.classes}};
}

io::Json internal::network_config(const MacroNetworkImpl& network) {
  return {{"layers", MacroSpace().genotype(network.choices())},
          {"task", task_to_json(network.task())}};
}

Choices parse_macro_genotype(std::string_view text) {
  const std::string plain(absl::StripAsciiWhitespace(io::plain_text(std::string(text))));
  if (is_eight_digits(plain)) return from_digits(plain);
  if (!plain.starts_with('{'))
    throw std::invalid_argument(std::string("a macro genotype is ") + kEightDigits);
  try {
    const io::Json json = io::parse_json(plain);
    // One that was written by hand may have only its layers.
    if (json.contains("model_type")) internal::kMacroGenotypeFormat.check(json);
    return read_layers(io::JsonFields(json));
  } catch (const std::runtime_error& error) {
    throw std::invalid_argument(error.what());
  }
}

MacroNetwork load_macro_network(const std::filesystem::path& folder) {
  const io::Json json = io::read_json(folder / io::kConfigFile);
  MacroNetwork network = io::about_file(folder / io::kConfigFile, [&] {
    const io::JsonFields config(json);
    internal::kMacroNetworkFormat.check(json);
    const io::JsonFields task = config.section("task");
    const auto size = [&](const char* name) { return task.integer(name, 1, 100000); };
    return MacroNetwork(read_layers(config), ImageTask{size("channels"), size("height"),
                                                       size("width"), size("classes")});
  });
  train::load_weights(*network, folder / io::kWeightsFile);
  network->eval();
  return network;
}

}  // namespace tutti::nas
