#pragma once

#include <string>
#include <vector>

#include "tutti/asr/internal/text/tokens.h"

// A model that writes capitals and punctuation would unlearn them from texts that have none, and
// would have to spell capitals letter by letter. These functions give such texts the model's style.
namespace tutti::asr::internal {

// Whether the texts are all in capitals, and the tokens are not.
bool needs_lower_case(const std::vector<std::string>& texts, const Tokens& tokens);

// Whether the texts have no capital and no sentence's punctuation, and the tokens have capitals.
bool needs_style(const std::vector<std::string>& texts, const Tokens& tokens);

// The words of `said`, with the case and punctuation that the model gave them in `heard`.
std::vector<std::string> restyle(const std::vector<std::string>& said,
                                 const std::vector<std::string>& heard);

}  // namespace tutti::asr::internal
