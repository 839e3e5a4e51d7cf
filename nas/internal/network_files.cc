#include "tutti/nas/internal/network_files.h"

#include <stdexcept>

#include "tutti/nas/internal/genotype_json.h"
#include "tutti/train/files.h"
#include "tutti/train/json_fields.h"

namespace tutti::nas {

train::Json internal::shape_to_json(const Shape& shape) {
  return {{"channels", shape.channels},
          {"cells", shape.cells},
          {"classes", shape.classes},
          {"input_channels", shape.input_channels},
          {"stem_stride", shape.stem_stride}};
}

train::Json internal::network_config(const NetworkImpl& network) {
  return {{"genotype", genotype_to_json(network.genotype())},
          {"shape", shape_to_json(network.options().shape)},
          {"auxiliary", network.options().auxiliary}};
}

Network load_network(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / train::kConfigFile,
                              weights = folder / train::kWeightsFile;
  const train::Json json = train::read_json(path);
  Network network = train::about_file(path, [&] {
    const train::JsonFields config(json);
    internal::kNetworkFormat.check(json);
    const train::JsonFields shape = config.section("shape");
    const auto size = [&](const char* name) { return shape.integer(name, 1, 100000); };
    try {
      return Network(internal::genotype_from_json(config["genotype"]),
                     NetworkOptions{{size("channels"), size("cells"), size("classes"),
                                     size("input_channels"), size("stem_stride")},
                                    config.boolean("auxiliary")});
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(error.what());
    }
  });
  train::restore(train::read_safetensors(weights), train::state_of(*network), weights);
  network->eval();
  return network;
}

}  // namespace tutti::nas
