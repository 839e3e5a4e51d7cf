#pragma once

#include <cstdint>

namespace tutti::nas {

// A stack of cells. Those at a third and at two thirds of the depth halve the image and double the
// channels. The defaults are those of DARTS's search on CIFAR-10.
struct Shape {
  // Of a node in the first cell; up to 512. The stem has three times as many.
  int64_t channels = 16;
  int64_t cells = 8;  // 3 to 100.
  int64_t classes = 10;
  int64_t input_channels = 3;
  int64_t stem_stride = 1;  // 2 halves the image at once, for a quarter of the work.
};

}  // namespace tutti::nas
