#pragma once

#include <string>
#include <string_view>

#include "tutti/internal/io/format.h"
#include "tutti/internal/io/json.h"
#include "tutti/nas/macro.h"

// The genotype.json and config.json of the macro space.
namespace tutti::nas::internal {

inline constexpr io::Format kMacroGenotypeFormat{"tutti_macro_genotype", 1};
inline constexpr io::Format kMacroNetworkFormat{"tutti_nas_macro", 1};

std::string macro_json_text(const Choices& choices);

// Whether the text is meant as a macro genotype, valid or not, and not as DARTS's cells.
bool is_macro_genotype(std::string_view text);

io::Json task_to_json(const ImageTask& task);

// The fields of config.json that load_macro_network reads.
io::Json network_config(const MacroNetworkImpl& network);

}  // namespace tutti::nas::internal
