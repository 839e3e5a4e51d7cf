#include <gtest/gtest.h>
#include <png.h>
#include <torch/torch.h>
#include <turbojpeg.h>
#include <webp/encode.h>
#include <zlib.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tutti/internal/io/files.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/internal/data/picture.h"
#include "tutti/tests/support/checks.h"

namespace tutti::nas::internal {
namespace {

namespace fs = std::filesystem;
using testing::says;
using torch::Tensor;

Tensor random_bytes(torch::IntArrayRef shape, int64_t end = 256) {
  return torch::randint(end, shape, torch::kByte);
}

std::string bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return {static_cast<const char*>(dense.data_ptr()), dense.nbytes()};
}

std::string idx_file(const Tensor& values) {
  std::string header = {0, 0, 8, static_cast<char>(values.dim())};
  for (const int64_t size : values.sizes())
    header += {0, 0, static_cast<char>(size / 256), static_cast<char>(size % 256)};
  return header + bytes_of(values);
}

std::string png_file(const Tensor& pixels, png_uint_32 format) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = pixels.size(0);
  image.width = pixels.size(1);
  image.format = format;
  std::string file(1 << 20, 0);
  png_alloc_size_t size = file.size();
  EXPECT_TRUE(png_image_write_to_memory(&image, file.data(), &size, 0, bytes_of(pixels).data(), 0,
                                        nullptr));
  return file.substr(0, size);
}

std::string jpeg_file(const Tensor& pixels, TJPF format = TJPF_RGB) {
  tjhandle encoder = tj3Init(TJINIT_COMPRESS);
  tj3Set(encoder, TJPARAM_QUALITY, 100);
  tj3Set(encoder, TJPARAM_SUBSAMP, format == TJPF_GRAY ? TJSAMP_GRAY : TJSAMP_444);
  unsigned char* data = nullptr;
  size_t size = 0;
  EXPECT_EQ(tj3Compress8(encoder, pixels.contiguous().data_ptr<uint8_t>(), pixels.size(1), 0,
                         pixels.size(0), format, &data, &size),
            0);
  std::string file(reinterpret_cast<char*>(data), size);
  tj3Free(data);
  tj3Destroy(encoder);
  return file;
}

std::string little_endian(const std::vector<int64_t>& values) {
  return bytes_of(torch::tensor(values, torch::kInt));
}

// Of RGBA, without loss.
std::string webp_file(const Tensor& pixels) {
  uint8_t* data = nullptr;
  const size_t size = WebPEncodeLosslessRGBA(pixels.data_ptr<uint8_t>(), pixels.size(1),
                                             pixels.size(0), 4 * pixels.size(1), &data);
  std::string file(reinterpret_cast<char*>(data), size);
  WebPFree(data);
  return file;
}

// Of 3 by 2 pixels. `masks` lengthen the header, and `table` follows it.
std::string bmp_file(int bits, int compression, const std::vector<int64_t>& table,
                     const std::vector<int64_t>& data, int height = 2,
                     const std::vector<int64_t>& masks = {}) {
  const int64_t header = 40 + 4 * std::ssize(masks);
  return "BM" +
         little_endian({0, 0, 14 + header + 4 * std::ssize(table), header, 3, height,
                        1 | bits << 16, compression, 0, 0, 0, 0, 0}) +
         little_endian(masks) + little_endian(table) +
         bytes_of(torch::tensor(data).to(torch::kByte));
}

// Of 8 by 8 pixels: the left half has one value, and the right half another.
std::string deep_png_file(int left, int right) {
  Tensor values = torch::full({8, 8}, left, torch::kInt);
  values.slice(1, 4).fill_(right);
  return png_file(values.to(torch::kShort), PNG_FORMAT_LINEAR_Y);
}

bool nearly(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && (a.to(torch::kInt) - b).abs().max().item<int>() <= 5;
}

class Data : public ::testing::Test {
 protected:
  Data() { torch::manual_seed(0); }

  fs::path put(const std::string& name, const std::string& bytes) const {
    io::create_folder((folder / name).parent_path());
    io::write_file(folder / name, {bytes});
    return folder / name;
  }

  void put_zipped(const std::string& name, const std::string& bytes) const {
    gzFile file = gzopen(put(name, "").c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
  }

  ImageSet read(Part part = Part::kTrain) const { return read_images(folder, part, 8); }
  std::string error(Part part = Part::kTrain) const {
    return testing::error_of([&] { read(part); });
  }

  const fs::path folder = fs::path(::testing::TempDir()) /
                          ::testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Data, IdxFilesAreReadZippedOrNotAndTheSearchNeverOpensTheTestSet) {
  const Tensor images = random_bytes({300, 5, 4}), labels = random_bytes({300}, 3);
  put_zipped("train-images-idx3-ubyte.gz", idx_file(images));
  put("train-labels-idx1-ubyte", idx_file(labels));
  put("t10k-images-idx3-ubyte", "not an IDX file");
  const ImageSet set = read_images(folder / "train-images-idx3-ubyte.gz", Part::kTrain, 8);
  EXPECT_TRUE(set.pixels.equal(images.unsqueeze(3)));
  EXPECT_TRUE(set.labels.equal(labels.to(torch::kLong)));
  EXPECT_EQ(set.classes.size(), 3);
  EXPECT_THAT(error(Part::kTest), says("t10k-images-idx3-ubyte", "not an IDX file"));
}

TEST_F(Data, BrokenIdxFilesAreNamed) {
  const std::string name = "train-images.idx3-ubyte", images = idx_file(random_bytes({50, 5, 4}));
  put(name, images);
  EXPECT_THAT(error(), says("cannot open", "train-labels.idx1-ubyte"));
  put("train-labels.idx1-ubyte", idx_file(random_bytes({49})));
  EXPECT_THAT(error(), says("50 images", "49 labels"));
  put(name, images.substr(0, 116));
  EXPECT_THAT(error(), says(name, "truncated", "100 of the 1000 bytes"));
  put(name, images + "x");
  EXPECT_THAT(error(), says(name, "more values"));
  put(name, images.substr(0, 4) + std::string(12, '\x7F'));
  EXPECT_THAT(error(), says(name, "truncated", "too short"));
  put(name, images.substr(0, 4) + std::string("\0\0\x10\0\0\0\x10\0\0\0\x10\0", 12));
  fs::resize_file(folder / name, 1 << 27);
  EXPECT_THAT(error(), says(name, "[4096, 4096, 4096]", "16 GiB"));
  for (const int missing : {2, 500}) {
    put_zipped(name, images);
    fs::resize_file(folder / name, fs::file_size(folder / name) - missing);
    EXPECT_THAT(error(), says(name, "truncated"));
  }
}

TEST_F(Data, CifarRecordsArePlanes) {
  const Tensor images = random_bytes({6, 3, 32, 32}), labels = random_bytes({6, 1}, 10);
  const Tensor records = torch::cat({labels, images.flatten(1)}, 1);
  put("cifar-10-batches-bin/data_batch_1.bin", bytes_of(records.slice(0, 0, 4)));
  put("cifar-10-batches-bin/data_batch_2.bin", bytes_of(records.slice(0, 4)));
  put("cifar-10-batches-bin/data_batch_2 (1).bin", bytes_of(records.slice(0, 4)));
  put("cifar-10-batches-bin/test_batch.bin", bytes_of(records).substr(0, 4000));
  put("cifar-10-batches-bin/batches.meta.txt",
      "\xEF\xBB\xBFzero\r\n1\r\n2\n3\n4\n5\n6\n7\n8\nnine \n\n");
  const ImageSet set = read();
  EXPECT_TRUE(set.pixels.equal(images.permute({0, 2, 3, 1})));
  EXPECT_TRUE(set.labels.equal(labels.flatten().to(torch::kLong)));
  EXPECT_EQ(set.classes.front() + set.classes.back(), "zeronine");
  EXPECT_THAT(error(Part::kTest), says("test_batch.bin", "truncated", "image 2"));

  put("train.bin", bytes_of(torch::cat({labels, labels + 90, images.flatten(1)}, 1)));
  put("test.bin", std::string(3074, 100));
  EXPECT_TRUE(read().labels.equal(set.labels + 90));
  EXPECT_THAT(error(Part::kTest), says("test.bin", "label 100"));
}

TEST_F(Data, ClassFoldersMayHoldMixedSizesAndStrayFiles) {
  const auto plain = [](int64_t height, int64_t width, int value) {
    return torch::full({height, width, 3}, value, torch::kByte);
  };
  Tensor wide = plain(20, 60, 0);
  wide.slice(1, 20, 40).fill_(50);
  put("train/cat/a.png", png_file(wide, PNG_FORMAT_RGB));
  put("train/cat/more/b.JPG", jpeg_file(plain(3, 5, 100)));
  put("train/dog/misnamed.jpeg", png_file(plain(8, 8, 150), PNG_FORMAT_RGB));
  put("val/dog/c.png", png_file(plain(9, 8, 200), PNG_FORMAT_RGB));
  for (const char* stray :
       {"train/README.txt", "train/cat/Thumbs.db", "train/cat/._a.png",
        "train/.ipynb_checkpoints/a.png", "train/__MACOSX/a.png", "train/notes/a.txt"})
    put(stray, "x");
  const ImageSet set = read();
  EXPECT_EQ(set.classes, (std::vector<std::string>{"cat", "dog"}));
  EXPECT_TRUE(
      nearly(set.pixels, torch::stack({plain(8, 8, 50), plain(8, 8, 100), plain(8, 8, 150)})));
  EXPECT_TRUE(set.labels.equal(torch::tensor({0, 0, 1})));
  EXPECT_TRUE(read(Part::kTest).labels.equal(torch::tensor({1})));

  put("val/bird/d.png", png_file(wide, PNG_FORMAT_RGB));
  EXPECT_THAT(error(Part::kTest), says("val/bird", "lacks"));
  const Tensor noise = random_bytes({40, 40, 3});
  for (const std::string& file : {png_file(noise, PNG_FORMAT_RGB), jpeg_file(noise)}) {
    put("train/dog/cut.png", file.substr(0, file.size() / 2));
    EXPECT_THAT(error(), says("cut.png", "truncated"));
  }
}

TEST_F(Data, TheFoldersOfASplitAreNotTakenForClasses) {
  const std::string picture = png_file(random_bytes({8, 8, 3}), PNG_FORMAT_RGB);
  put("Training_set/a.png", picture);
  put("test_set/unlabelled.png", picture);
  EXPECT_THAT(error(), says("Training_set has no class folders"));

  fs::remove_all(folder / "Training_set");
  for (const char* name : {"seg_train/seg_train/cat", "seg_train/seg_train/dog", "val/dog"})
    put(std::string(name) + "/a.png", picture);
  EXPECT_EQ(read().classes, (std::vector<std::string>{"cat", "dog"}));
  EXPECT_TRUE(read(Part::kTest).labels.equal(torch::tensor({1})));

  fs::remove_all(folder);
  for (const char* name : {"bus", "test tube", "train"}) put(std::string(name) + "/a.png", picture);
  EXPECT_EQ(read().classes, (std::vector<std::string>{"bus", "test tube", "train"}));
}

TEST_F(Data, AClassNamedLikeASplitIsAClassEvenWithSubfolders) {
  const std::string picture = png_file(random_bytes({8, 8, 3}), PNG_FORMAT_RGB);
  for (const std::vector<std::string>& classes :
       std::vector<std::vector<std::string>>{{"bus", "car", "train"},

                                             {"bus", "car", "test tube", "train"},
                                             {"running", "strength_training", "weight_training"},
                                             {"blood_test", "strength_training", "yoga"}}) {
    for (const bool all_have_subfolders : {false, true}) {
      fs::remove_all(folder);
      for (const std::string& name : classes) {
        const bool deep = name.find("train") != std::string::npos ||
                          (all_have_subfolders && name != "blood_test");
        for (const char* time : {"/day", "/night"})
          put(name + time + (deep ? "/a.png" : ".png"), picture);
      }
      EXPECT_EQ(read().classes, classes);
      EXPECT_EQ(read().size() + read(Part::kTest).size(), 2 * std::ssize(classes));
    }
  }
}

TEST_F(Data, TheTrainingSetIsNeverTakenForAClassBesideAFewOtherFolders) {
  using Names = std::vector<std::string>;
  const std::string picture = png_file(random_bytes({8, 8, 3}), PNG_FORMAT_RGB);
  // A name with a slash gets the classes.
  const auto lay_out = [&](const Names& names) {
    fs::remove_all(folder);
    for (const std::string& name : names) {
      for (const char* rest : {"cat/a", "cat/b", "dog/a", "dog/b", "fox/a", "fox/b"})
        put(name + (name.ends_with('/') ? rest : "/a") + ".png", picture);
    }
  };
  for (const Names& names : std::vector<Names>{{"train/", "test1"},
                                               {"train/", "val2017/"},
                                               {"TrainSet/", "testdata/"},
                                               {"train/", "evaluation/"},
                                               {"train/", "plots"},
                                               {"train_images/", "public_test/", "bin", "old"}}) {
    lay_out(names);
    EXPECT_EQ(read().classes, (Names{"cat", "dog", "fox"})) << names[1];
  }
  for (const Names& names :
       std::vector<Names>{{"train/", "bus"}, {"train/", "bus/"}, {"train/", "bin", "old"}}) {
    lay_out(names);
    EXPECT_THAT(error(), says("train may be the training set")) << names[1];
  }
  lay_out({"train/", "plots"});
  put("train/notes.txt", "x");
  ::testing::internal::CaptureStderr();
  read(Part::kTest);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "") << "only the training set warns";
}

TEST_F(Data, PicturesBesideTheSplitsAreNamedAndDoubtIsAnError) {
  const std::string picture = png_file(random_bytes({8, 8, 3}), PNG_FORMAT_RGB);
  for (const char* name : {"train/cat/a", "train/dog/a", "test/cat/a", "val/cat/a", "seg_pred/a",
                           "train_big/cat/a", "train_big/dog/a", "posters/deep/a", "cover"}) {
    put(std::string(name) + ".png", picture);
  }
  put("notes/a.txt", "x");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(read().classes, (std::vector<std::string>{"cat", "dog"}));
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, says("/val:", "/seg_pred:", "/train_big:", "/posters:", "/*.png:"));
  EXPECT_THAT(log, ::testing::Not(says("notes")));
  put("bus/cat/a.png", picture);
  EXPECT_THAT(error(), says("train may be the training set, or a class like", "bus"));
  for (const char* name : {"bus", "posters", "test", "val"}) fs::remove_all(folder / name);
  EXPECT_THAT(error(), says("may be the training set", "train_big"));
}

TEST_F(Data, ATestFolderWithoutLabelsIsLeftOutAndAnnotationsAreUsed) {
  const std::string picture = png_file(random_bytes({8, 8, 3}), PNG_FORMAT_RGB);
  for (const char* name :
       {"train/cat/images/a", "train/cat/images/b", "train/dog/images/a", "train/dog/images/b",
        "test/images/a", "val/images/a", "val/images/b", "val/images/c"}) {
    put(std::string(name) + ".png", picture);
  }
  EXPECT_EQ(read().size(), 2);
  EXPECT_TRUE(read(Part::kTest).labels.equal(torch::tensor({0, 1})));
  put("val/val_annotations.txt", "a.png\tdog\t0\t0\t1\t1\r\nb.png\tcat\r\nc.png\tdog\r\n");
  EXPECT_EQ(read().size(), 4);
  EXPECT_TRUE(read(Part::kTest).labels.equal(torch::tensor({0, 1, 1})));
  put("val/val_annotations.txt", "a.png\tdog\nb.png\n");
  EXPECT_THAT(error(), says("val_annotations.txt, line 2"));
}

TEST_F(Data, OneStretchGivesAllDim16BitPicturesTheirContrast) {
  const auto halves = [&](Part part) {
    return read(part).pixels.select(1, 0).select(2, 0).slice(1, 3, 5).flatten().to(torch::kLong);
  };
  put("train/bright/a.png", deep_png_file(0, 1020));
  put("train/dark/a.png", deep_png_file(40, 200));
  put("train/dark/b.png", png_file(torch::full({8, 8, 3}, 7, torch::kByte), PNG_FORMAT_RGB));
  put("test/dark/a.png", deep_png_file(200, 4000));
  EXPECT_TRUE(halves(Part::kTrain).equal(torch::tensor({0, 255, 10, 50, 7, 7})));
  EXPECT_TRUE(halves(Part::kTest).equal(torch::tensor({50, 255})));

  Tensor stuck = torch::full({8, 8}, 1020, torch::kShort);
  stuck[7][7] = -1;
  put("train/bright/a.png", png_file(stuck, PNG_FORMAT_LINEAR_Y));
  EXPECT_TRUE(halves(Part::kTrain).equal(torch::tensor({255, 255, 10, 50, 7, 7})));

  put("train/bright/a.png", deep_png_file(30200, 30255));
  put("train/dark/a.png", deep_png_file(30000, 30020));
  EXPECT_TRUE(halves(Part::kTrain).equal(torch::tensor({200, 255, 0, 20, 7, 7})));

  const fs::path full_range = put("train/bright/a.png", deep_png_file(20000, 65535));
  EXPECT_TRUE(read().pixels[0].equal(read_picture(full_range)));
  put("train/dark/a.png", deep_png_file(40, 200).substr(0, 100));
  EXPECT_THAT(error(), says("dark/a.png", "truncated"));
}

TEST_F(Data, AModelsFormatReadsAPictureAsItsTrainingSetDid) {
  put("train/bright/a.png", deep_png_file(0, 1020));
  const fs::path dark = put("train/dark/a.png", deep_png_file(40, 200));
  const ImageSet set = read();
  io::Json json = Feed(set, Scaling::of(set)).describe();
  const auto format = [&] { return ImageFormat::from_json(io::JsonFields(json)); };
  EXPECT_TRUE(format().read(dark).equal(set.pixels[1]));
  EXPECT_FALSE(read_picture(dark).equal(set.pixels[1]));
  json.erase("levels");
  EXPECT_THAT(testing::error_of([&] { format().read(dark); }), says("dark/a.png", "--resume"));
  json["deviation"][1] = 0;
  EXPECT_THAT(testing::error_of(format), says("deviation", "positive"));
}

TEST_F(Data, WebpLoadsUnderAnyNameUprightAndOnWhite) {
  Tensor rgba = random_bytes({8, 8, 4});
  rgba.select(2, 3).fill_(255)[0].zero_();
  Tensor rgb = rgba.slice(2, 0, 3).clone();
  rgb[0].fill_(255);
  const std::string file = webp_file(rgba);
  // The extended format, with an Exif chunk that asks for a quarter turn clockwise.
  const std::string chunks =
      "WEBPVP8X" + little_endian({10, 0x18, 7 | 7 << 24}) + std::string(2, 0) + file.substr(12) +
      "EXIF" + little_endian({22, 0x2a4949, 8, 1 | 0x112 << 16, 3 | 1 << 16, 6 << 16}) +
      std::string(2, 0);
  put("train/cat/a.webp", file);
  put("train/dog/a.jpg", "RIFF" + little_endian({std::ssize(chunks)}) + chunks);
  put("test/cat/a.webp", file.substr(0, file.size() / 2));
  EXPECT_TRUE(read().pixels.equal(torch::stack({rgb, rgb.rot90(-1)})));
  EXPECT_THAT(error(Part::kTest), says("test/cat/a.webp", "truncated"));
}

TEST_F(Data, EveryKindOfBmpGivesItsColours) {
  // Red, white, red; and below that white, white, red.
  const Tensor red = torch::tensor({255, 0, 0}, torch::kByte), white = torch::full_like(red, 255);
  const Tensor expected = torch::stack({red, white, red, white, white, red}).view({2, 3, 3});
  const std::vector<int64_t> palette = {0xffffff, 0xff0000};
  int kind = 0;
  for (const std::string& file :
       {bmp_file(24, 0, {},
                 {-1, -1, -1, -1, -1, -1, 0, 0, -1, 9, 9, 9, 0, 0, -1, -1, -1, -1, 0, 0, -1}),
        bmp_file(16, 0, {}, {-1, 127, -1, 127, 0, 124, 9, 9, 0, 124, -1, 127, 0, 124}),
        bmp_file(16, 3, {0xf800, 0x7e0, 0x1f},
                 {-1, -1, -1, -1, 0, 248, 9, 9, 0, 248, -1, -1, 0, 248}),
        bmp_file(32, 3, {},
                 {0, 9, 9, 9, 0, 0, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, -1, -1, -1, -1, 0, 0},
                 2, {0xff00, 0xff0000, 0xff000000 - (1L << 32), 0xff}),
        bmp_file(8, 0, palette, {1, 0, 1, 0, 0, 0, 1}, /*height=*/-2),
        bmp_file(4, 0, palette, {0x00, 0x10, 0, 0, 0x10, 0x10}),
        bmp_file(1, 0, palette, {0x20, 0, 0, 0, 0xa0}),
        bmp_file(8, 1, palette, {2, 0, 1, 1, 0, 0, 0, 3, 1, 0, 1, 0, 0, 1}),
        bmp_file(4, 2, palette, {0, 2, 2, 0, 1, 0x10, 0, 0, 3, 0x10, 0, 1})}) {
    SCOPED_TRACE(kind++);
    EXPECT_TRUE(read_picture(put("train/cat/a.bmp", file)).equal(expected));
    put("train/dog/cut.BMP", file.substr(0, file.size() - 1));
    put("test/dog/a.bmp", file);
    EXPECT_THAT(error(), says("cut.BMP", "truncated"));
  }
  put("train/dog/cut.BMP", bmp_file(0, 4, {}, {0}));
  EXPECT_THAT(error(), says("cut.BMP", "convert it to PNG"));
}

TEST_F(Data, WithoutTestFilesEveryTenthImageIsHeldOut) {
  put("train-images-idx3-ubyte", idx_file(torch::arange(40, torch::kByte).view({40, 1, 1})));
  put("train-labels-idx1-ubyte", idx_file(torch::arange(40, torch::kByte) % 2));
  const Tensor test = read(Part::kTest).pixels.flatten();
  EXPECT_EQ(test.numel(), 4);
  EXPECT_TRUE(std::get<0>(torch::cat({read().pixels.flatten(), test}).sort())
                  .equal(torch::arange(40, torch::kByte)));
}

TEST_F(Data, EveryKindOfPictureGivesItsColours) {
  const Tensor rgb = random_bytes({6, 9, 3}), grey = rgb.slice(2, 0, 1),
               opaque = torch::full_like(grey, 255);
  const auto decoded = [&](const std::string& file) { return read_picture(put("picture", file)); };
  EXPECT_TRUE(decoded(png_file(grey, PNG_FORMAT_GRAY)).equal(grey.expand_as(rgb)));
  EXPECT_TRUE(decoded(png_file(torch::cat({rgb, opaque}, 2), PNG_FORMAT_RGBA)).equal(rgb));
  EXPECT_TRUE(decoded(png_file(torch::cat({rgb, opaque * 0}, 2), PNG_FORMAT_RGBA))
                  .equal(opaque.expand_as(rgb)));
  EXPECT_TRUE(nearly(decoded(jpeg_file(grey, TJPF_GRAY)), grey.expand_as(rgb)));
  EXPECT_TRUE(nearly(decoded(jpeg_file(torch::cat({rgb, opaque}, 2), TJPF_CMYK)), rgb));
  // Orientation 6 asks for a quarter turn clockwise, and 8 for one the other way.
  for (const auto& [orientation, turns] : {std::pair<char, int>{3, 2}, {6, -1}, {8, 1}}) {
    std::string exif(
        "\xFF\xE1\0\x22"
        "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0\0",
        36);
    exif[28] = orientation;
    EXPECT_TRUE(nearly(decoded(jpeg_file(rgb).insert(2, exif)), rgb.rot90(turns)))
        << int{orientation};
  }
}

TEST_F(Data, AFolderOfNoKnownKindIsRefused) {
  EXPECT_THAT(error(), says("does not exist"));
  put("notes.txt", "x");
  EXPECT_THAT(error(), says("is no data set", "IDX"));
  put("data_batch_1", "x");
  EXPECT_THAT(error(), says("binary version"));
}

TEST(Feed, ScalesShiftsFlipsAndCutsOut) {
  const ImageSet set{torch::randint(1, 256, {64, 6, 6, 2}, torch::kByte), torch::arange(64), {}};
  const Feed feed(set, Scaling::of(set));
  const std::vector<int64_t> items = feed.batches(64)[0];
  const Tensor plain = feed.take(items).images,
               values = set.pixels.permute({0, 3, 1, 2}).to(torch::kFloat);
  const auto [deviation, mean] =
      torch::std_mean(values, {0, 2, 3}, /*unbiased=*/false, /*keepdim=*/true);
  EXPECT_TRUE(testing::close(plain, (values - mean) / deviation, 1e-5));

  const auto same = [](const Tensor& a, const Tensor& b) { return a.eq(b).flatten(1).all(1); };
  const Tensor flipped = feed.take(items, {.flip = true}).images;
  EXPECT_TRUE((same(flipped, plain) ^ same(flipped, plain.flip(3))).all().item<bool>());
  EXPECT_NEAR(same(flipped, plain).sum().item<int>(), 32, 16);
  const Tensor cut = feed.take(items, {.cutout = 3}).images.ne(plain).flatten(1).sum(1);
  EXPECT_EQ(std::pair(cut.min().item<int>(), cut.max().item<int>()), std::pair(2 * 4, 2 * 9));
  const Tensor shifted = feed.take(items, {.shift = 1}).images;
  const Tensor over_black = (torch::constant_pad_nd(values, {1, 1, 1, 1}) - mean) / deviation;
  Tensor matches = torch::zeros({64});
  for (int move = 0; move < 9; ++move) {
    const Tensor moved = over_black.narrow(2, move / 3, 6).narrow(3, move % 3, 6);
    matches += shifted.isclose(moved, 0, 1e-5).flatten(1).all(1);
  }
  EXPECT_TRUE(matches.eq(1).all().item<bool>());
  EXPECT_FALSE(feed.take(items, {.flip = true}, 0, /*step=*/1).images.equal(flipped));
}

}  // namespace
}  // namespace tutti::nas::internal
