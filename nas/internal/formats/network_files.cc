#include "tutti/nas/internal/formats/network_files.h"

#include <stdexcept>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/nas/internal/formats/genotype_json.h"
#include "tutti/train/weights.h"

namespace tutti::nas {

io::Json internal::shape_to_json(const Shape& shape) {
  return {{"channels", shape.channels},
          {"cells", shape.cells},
          {"classes", shape.classes},
          {"input_channels", shape.input_channels},
          {"stem_stride", shape.stem_stride}};
}

io::Json internal::network_config(const NetworkImpl& network) {
  return {{"genotype", genotype_to_json(network.genotype())},
          {"shape", shape_to_json(network.options().shape)},
          {"auxiliary", network.options().auxiliary}};
}

Network load_network(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / io::kConfigFile, weights = folder / io::kWeightsFile;
  const io::Json json = io::read_json(path);
  Network network = io::about_file(path, [&] {
    const io::JsonFields config(json);
    internal::kNetworkFormat.check(json);
    const io::JsonFields shape = config.section("shape");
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
  train::load_weights(*network, weights);
  network->eval();
  return network;
}

}  // namespace tutti::nas
