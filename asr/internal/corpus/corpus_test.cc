#include "tutti/asr/internal/corpus/corpus.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/io/files.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

template <class... Parts>
auto says(const Parts&... parts) {
  return ElementsAre(
      ::testing::AllOf(::testing::StartsWith("error"), ::testing::HasSubstr(parts)...));
}

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

class Corpus : public ::testing::Test {
 protected:
  void write(const fs::path& name, const std::string& bytes = "") const {
    fs::create_directories((folder_ / name).parent_path());
    io::write_file(folder_ / name, {bytes});
  }

  // "path|text|offset|duration" for each clip, with "|channel" if it has one; or else the error.
  std::vector<std::string> read(const fs::path& name,
                                std::optional<int64_t> channel = std::nullopt) const {
    std::vector<std::string> clips;
    try {
      for (const Utterance& clip : read_corpus(folder_ / name, channel)) {
        clips.push_back(absl::StrCat(
            fs::absolute(clip.audio).lexically_normal().lexically_relative(folder_).string(), "|",
            clip.text, "|", clip.offset_seconds, "|", clip.duration_seconds.value_or(-1)));
        if (clip.channel) absl::StrAppend(&clips.back(), "|", *clip.channel);
      }
    } catch (const std::runtime_error& error) {
      clips = {absl::StrCat("error: ", error.what())};
    }
    return clips;
  }

  std::vector<std::string> read_list(const std::string& bytes) const {
    write("list", bytes);
    return read("list");
  }

  fs::path folder_ = fs::path(::testing::TempDir()) /
                     ::testing::UnitTest::GetInstance()->current_test_info()->name();
};

const std::string kLine = R"({"audio_filepath": "d/a.wav", "duration": 99, "text": "one  two"})";

TEST_F(Corpus, AManifestLoadsTheSameHoweverItWasSaved) {
  const std::string bom = "\xEF\xBB\xBF";
  for (const std::string& bytes :
       {kLine + "\n\n" + kLine + "\n", bom + kLine + "\r\n\t\r\n" + bom + kLine + "\r\n\r\n",
        kLine + "\r\r " + absl::StrReplaceAll(kLine, {{"/", "\\\\"}}),
        utf16(kLine + "\r\n" + kLine)}) {
    EXPECT_THAT(read_list(bytes), ElementsAre("d/a.wav|one two|0|-1", "d/a.wav|one two|0|-1"));
  }
}

TEST_F(Corpus, DurationsOnlyEndSegments) {
  EXPECT_THAT(read_list(R"({"audio_filepath": "a", "text": "", "duration": "0.25", "offset": 1}
                           {"audio_filepath": "a", "text": "", "offset": 1.5})"),
              ElementsAre("a||1|0.25", "a||1.5|-1"));
  EXPECT_THAT(read_list("path,text,duration\na,b,9"), ElementsAre("a|b|0|-1"));
}

TEST_F(Corpus, AFieldMeansTheSameInATableAndInEitherLayoutOfJson) {
  struct Case {
    std::vector<std::pair<std::string, std::string>> fields;
    std::string expected;
  };
  std::vector<Case> cases = {
      {{{"offset", "1"}, {"duration", "2"}, {"start", "50"}, {"end", "52"}}, "a|b|1|2"},
      {{{"start", "1"}, {"end", "3"}, {"start_ms", "1000"}, {"end_ms", "3000"}}, "a|b|1|2"},
      {{{"start", "1"}, {"Channel", "1"}}, "a|b|1|-1|1"},
      {{{"duration_ms", "1000"}}, "a|b|0|-1"},
      {{{"start", "3"}, {"end", "1"}}, "ends at 1 s but starts at 3 s"},
      {{{"stop", "3"}}, "none named 'start'"},
      {{{"start_sample", "1"}}, "'start_sample': give times in seconds"},
      {{{"start", "1"}, {"end_ms", "3000"}}, "'end_ms': give times in seconds"},
      {{{"start", "1"}, {"duration_ms", "2000"}}, "'duration_ms': give times in seconds"}};
  for (const char* start : {"offset", "start", "Begin", "start_time", "startSec"}) {
    for (const char* end : {"end", "stop", "END_TIME", "end_s"}) {
      cases.push_back({{{start, "1"}, {end, "3"}, {"duration", "9"}}, "a|b|1|2"});
    }
    cases.push_back({{{start, "1"}, {"duration", "2"}}, "a|b|1|2"});
  }
  for (const auto& [fields, expected] : cases) {
    std::string header = "File Name,Wrd", row = "a,b", object = R"({"File Name": "a", "Wrd": "b")";
    for (const auto& [name, value] : fields) {
      header += "," + name;
      row += "," + value;
      absl::StrAppend(&object, ", \"", name, "\": ", value);
    }
    object += "}";
    for (const std::string& list : {header + "\n" + row, object, "{\n\"id\": " + object + "\n}"}) {
      if (expected.starts_with("a|")) {
        EXPECT_THAT(read_list(list), ElementsAre(expected)) << list;
      } else {
        EXPECT_THAT(read_list(list), says(expected)) << list;
      }
    }
  }
}

TEST_F(Corpus, AFieldWithoutAValueHidesNoOther) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("channel_selector": ?, "channel": 1)", "a|b|0|-1|1"},
      {R"("offset": ?, "duration": ?, "start": 1, "end": 3)", "a|b|1|2"},
      {R"("offset": 1, "duration": ?, "start": 50, "end": 52)", "a|b|1|-1"},
      {R"("start": ?, "Start": 1, "end": ?, "stop": 3)", "a|b|1|2"},
      {R"("start": ?, "end": 3)", "a|b|0|3"},
      {R"("start": ?, "end_ms": ?)", "a|b|0|-1"}};
  for (const auto& [fields, expected] : cases) {
    for (const char* none : {"null", "NaN", "\"\""}) {
      const std::string line =
          R"({"path": "a", "text": "b", )" + absl::StrReplaceAll(fields, {{"?", none}}) + "}";
      EXPECT_THAT(read_list(line), ElementsAre(expected)) << line;
    }
  }
  EXPECT_THAT(read_list("path,text,offset,start,end\na,b,,1,3\na,b,2,,3\na,b,nan,nan,nan"),
              ElementsAre("a|b|1|2", "a|b|2|1", "a|b|0|-1"));
}

TEST_F(Corpus, AFileThatIsTheClipAlreadyIsNotCutAgain) {
  // For a file of 1.43 s.
  const auto complaint = [&](const std::string& times) -> std::string {
    write("list", R"({"path": "a", "text": "b", )" + times + "}");
    const Utterance clip = read_corpus(folder_ / "list").at(0);
    try {
      clip.check_end(std::min(1.43 - clip.offset_seconds, clip.duration_seconds.value_or(9)));
      return "";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  for (const char* times : {R"("begin_time": 0.7, "end_time": 2.1)", R"("start": 1.3, "end": 2.7)",
                            R"("start": 0.2, "duration": 1.4)"}) {
    EXPECT_THAT(complaint(times), ::testing::HasSubstr("rename those fields")) << times;
  }
  for (const char* times : {R"("start": 0, "end": 1.5)", R"("start": 0.05, "end": 1.45)",
                            R"("start": 0.7, "end": 1.8)", R"("offset": 0.7, "duration": 1.4)"}) {
    EXPECT_EQ(complaint(times), "") << times;
  }
}

TEST_F(Corpus, SpeechBrainsJsonLoadsAndCountsSamplesAtEachFilesRate) {
  // The headers of AU files, at 8,192 and 16,384 Hz.
  for (const auto& [name, rate] : {std::pair{"slow.au", '\x20'}, {"fast.au", '\x40'}}) {
    std::string header(".snd\0\0\0\x18\0\0\0\x02\0\0\0\x03\0\0?\0\0\0\0\x01\0\0", 26);
    header[18] = rate;
    write(name, header);
  }
  const std::vector<std::string> clips = {
      R"("z": {"wav": {"file": "slow.au", "start": 8192, "stop": 24576.0}, "words": "one \"}"})",
      R"("y": {"wav": {"file": "{data_root}/fast.au", "start": 8192}, "words": "two", "snr": NaN})",
      R"("y": {"wav": "{data_root}/whole.wav", "length": 9, "words": "three"})"};
  for (const std::string& list :
       {"{" + absl::StrJoin(clips, ", ") + "}", "{" + absl::StrJoin(clips, ",\n") + "}",
        "{" + absl::StrReplaceAll(absl::StrJoin(clips, ", "), {{", \"", ",\n\""}}) + "}",
        "{\r\n" + absl::StrReplaceAll(absl::StrJoin(clips, ",\n"), {{": {", ": {\n"}}) + "\n}\n"}) {
    EXPECT_THAT(read_list(list),
                ElementsAre("slow.au|one \"}|1|2", "fast.au|two|0.5|-1", "whole.wav|three|0|-1"))
        << list;
  }
  EXPECT_THAT(read_list(R"({
      "a": {"wav": {"file": "slow.au", "start": 0.5, "stop": 1.5}, "words": ""},
      "b": {"wav": {"file": "slow.au", "start": 5, "end": 9}, "words": ""},
      "c": {"wav": {"path": "slow.au", "start": 5, "stop": 9}, "words": ""},
      "d": {"wav": {"file": "absent.au", "start": 5}, "words": ""},
      "e": {"wav": {"file": "slow.au", "start": 5}, "start": 1, "words": ""},
      "f": {"wav": "slow.au"}})"),
              says("has 6 bad lines", "line 2: times inside", "line 3: times inside",
                   "line 4: times inside", "absent.au: No such file", "keep one pair",
                   "line 7: \"text\" is missing"));
  EXPECT_THAT(read_list("{\n\"a\": {\n\"wav\" 1}}"), says("list: not JSON", "line 3"));
  EXPECT_THAT(read_list("{\n\"wav\": \"a\",\n\"text\": \"b\"}"), says("one clip on each line"));
}

TEST_F(Corpus, EveryBadLineIsNamed) {
  EXPECT_THAT(read_list(kLine + "\n{\n[]\n" + R"({"text": "a"})" + "\n" +
                        R"({"audio_filepath": "a", "text": 7})" + "\n" +
                        R"({"audio_filepath": "a", "text": "", "offset": -1})" +
                        "\n7\n8\n9\n10\n11\n12\n13\n\n15"),
              says("list has 13 bad lines:\n  line 2: not JSON", "line 3: not a JSON object",
                   "line 4: \"audio_filepath\" is missing", "line 5: \"text\" is not a string",
                   "line 6: \"offset\" is '-1'", "and lines 12-13, 15"));
  EXPECT_THAT(read_list("path,text\na,\"two\nlines\"\nb,x,y\nc\n,d\ne,caf\xE9\nf,\"open\ng,h"),
              says("line 4: 3 cells", "line 5: no cell for 'text'", "line 6: the audio file's path",
                   "line 7: the text is not UTF-8", "line 8: a quote is never closed"));
}

TEST_F(Corpus, WhatIsNoCorpusOrPastALimitIsRefused) {
  EXPECT_THAT(read_list("\n"), says("lists no clips"));
  EXPECT_THAT(read_list("a.wav,one\n"), says("neither JSON Lines nor"));
  EXPECT_THAT(read_list("path,text\na," + std::string(70000, 'x')), says("line 2", "64 KiB"));
  std::string junk = "{";
  for (int i = 0; i < 5000; ++i) junk += "x\n";
  EXPECT_THAT(read_list(junk), says("1001 bad lines", "not checked"));
  write("a.json", "[\n" + kLine + "\n]");
  EXPECT_THAT(read("a.json"), says("JSON array"));
  write("b.tsv");
  EXPECT_THAT(read(""), says("name one of them: a.json, b.tsv"));
  fs::resize_file(folder_ / "b.tsv", int64_t{2} << 30);
  EXPECT_THAT(read("b.tsv"), says("larger than the limit"));
  write("empty/stray");
  EXPECT_THAT(read("empty"), says("is no corpus"));
}

TEST_F(Corpus, ATableLoadsTheSameHoweverItWasSaved) {
  for (const std::string& bytes : std::vector<std::string>{
           "path,text,start,end\nd/a.wav,\"say \"\"hi\"\", then\",1.5,4\nb.wav,,,\n",
           "\xEF\xBB\xBFMy clips,,,\r\n,,,\r\n File Name ,TRANSCRIPT,Offset,Duration,\r\n"
           "\"d\\a.wav\",\"say \"\"hi\"\",\r\nthen\",\"1.5\",\"2.5\",\r\n\r\nb.wav,\r\n,,,\r\n",
           "sep=;\nsentence;audio;start_time;end_time\nsay \"hi\", then;d/a.wav;1,5;4\n;b.wav",
           utf16("wav_filename\ttext\tstart\tend\r\nd/a.wav\tsay \"hi\", then\t1.5\t4\r\n"
                 "wav_filename\ttext\tstart\tend\r\nb.wav\t\r\n")}) {
    EXPECT_THAT(read_list(bytes), ElementsAre("d/a.wav|say \"hi\", then|1.5|2.5", "b.wav||0|-1"));
  }
  EXPECT_THAT(read_list("path,text,start\na,b,\"1,234\""), says("line 2", "'1,234'", "no comma"));
}

TEST_F(Corpus, ATableThatCouldBeMisreadIsRefused) {
  EXPECT_THAT(read_list("path,Begin (s),end_sec,text\na,1,3,b"), ElementsAre("a|b|1|2"));
  EXPECT_THAT(read_list("path,start_ms,end_ms,text\na,1,3,b"), says("line 1: 'end_ms'", "seconds"));
  EXPECT_THAT(read_list("path,from,end,text\na,1,3,b"), says("none named 'start'"));
  EXPECT_THAT(read_list("path,text,notes\na,one, two,"), says("line 2: 4 cells"));
  EXPECT_THAT(read_list("path,text\na.wav,\"one\nb.wav,two\""), says("line 2: a quote takes in"));
}

TEST_F(Corpus, CommonVoiceHasItsClipsInAFolderAndBareQuotes) {
  write("clips/a.mp3");
  write("clips/b.mp3");
  EXPECT_THAT(read_list("client_id\tpath\tsentence_id\tsentence\tup_votes\n"
                        "x\ta.mp3\t1\t\"Wait, she said.\t2\nx\tb.mp3\t2\tHe went.\"\t2\n"),
              ElementsAre("clips/a.mp3|\"Wait, she said.|0|-1", "clips/b.mp3|He went.\"|0|-1"));
}

TEST_F(Corpus, LibriSpeechIsFoundAtAnyLevel) {
  write("dev/19/198/19-198.trans.txt", "19-198-0000 ONE TWO\r\n19-198-0001\r\n");
  write("dev/19/198/._19-198.trans.txt", "\xFF junk that macOS leaves");
  write("dev/19/198/19-198-0001.wav");
  for (const char* level : {"", "dev/19", "dev/19/198/19-198.trans.txt"}) {
    EXPECT_THAT(read(level), ElementsAre("dev/19/198/19-198-0000.flac|ONE TWO|0|-1",
                                         "dev/19/198/19-198-0001.wav||0|-1"));
  }
}

TEST_F(Corpus, KaldiJoinsItsFilesByName) {
  write("audio/a b.wav");
  write("data/train/wav.scp", "rec audio/a b.wav\nunused x.wav\n");
  write("data/train/text", "rec\t\u4F60\u597D\n");
  EXPECT_THAT(read("data/train"), ElementsAre("audio/a b.wav|\u4F60\u597D|0|-1"));
  write("data/train/segments", "u1 rec 0.5 2\nu2 rec 2 -1\n");
  EXPECT_THAT(read("data/train"), says("text, line 1: 'rec' is not in segments"));
  write("data/train/text", "u1 one\nu2\n");
  EXPECT_THAT(read("data/train/wav.scp"),
              ElementsAre("audio/a b.wav|one|0.5|1.5", "audio/a b.wav||2|-1"));
  write("data/train/segments", "u1 rec 2 1\nu2 other 0 1\nu3 rec 0 1\nu3 rec 1 2\n");
  EXPECT_THAT(read("data/train"), says("line 1: the clip ends at 1 s", "'other' is not in wav.scp",
                                       "line 4: 'u3' is already on line 3"));
}

TEST_F(Corpus, EachFormatCanChooseAChannel) {
  const auto line = [](const std::string& field) {
    return R"({"audio_filepath": "a", "text": "")" + field + "}\n";
  };
  write("list", line(R"(, "channel_selector": 1)") + line(R"(, "channel": [0])") +
                    line(R"(, "channel": "B")") + line(R"(, "channel_selector": "average")") +
                    line(""));
  EXPECT_THAT(read("list"),
              ElementsAre("a||0|-1|1", "a||0|-1|0", "a||0|-1|1", "a||0|-1", "a||0|-1"));
  EXPECT_THAT(read_list(line(R"(, "channel_selector": [0, 1])") + line(R"(, "channel": -1)") +
                        line(R"(, "channel": 0.5)")),
              says("line 1: \"channel_selector\" is '[0,1]'", "line 2", "line 3"));
  write("list", "path,Channel,text\na,0,b\na,1.0,b\na,,b\n");
  EXPECT_THAT(read("list"), ElementsAre("a|b|0|-1|0", "a|b|0|-1|1", "a|b|0|-1"));
  EXPECT_THAT(read("list", 2), ElementsAre("a|b|0|-1|0", "a|b|0|-1|1", "a|b|0|-1|2"));
  EXPECT_THAT(read_list("path,channel,text\na,news,b"), says("line 2: channel is 'news'"));
  write("wav.scp", "call a.wav\nright sph2pipe -f wav -p -c 2 a.sph |\n");
  write("segments", "u1 call 0 -1 1\nu2 call 0 -1\nu3 right 0 -1\nu4 right 0 -1 0\n");
  write("text", "u1\nu2\nu3\nu4\n");
  EXPECT_THAT(read(""),
              ElementsAre("a.wav||0|-1|1", "a.wav||0|-1", "a.sph||0|-1|1", "a.sph||0|-1|1"));
  write("segments", "u1 right 0 -1 1\n");
  EXPECT_THAT(read(""), says("segments, line 1", "only channel 0"));
}

TEST_F(Corpus, APathMayStartAtTheRootOrInTheWorkingFolderButMustFitOnlyOne) {
  write("corpus/data/wav/a.wav");
  write("work/b.wav");
  write("corpus/data/m.json", R"({"audio_filepath": "data/wav/a.wav", "text": ""}
                                 {"audio_filepath": "b.wav", "text": ""})");
  write("corpus/data/m.csv", "path,text\ndata/wav/a.wav,\nb.wav,\n");
  const auto both = ElementsAre("corpus/data/wav/a.wav||0|-1", "work/b.wav||0|-1");
  setenv("BUILD_WORKING_DIRECTORY", (folder_ / "work").c_str(), 1);
  EXPECT_THAT(read("corpus/data/m.json"), both);
  unsetenv("BUILD_WORKING_DIRECTORY");
  const fs::path before = fs::current_path();
  fs::current_path(folder_ / "work");
  // A link leads to the same file, so there is no doubt.
  fs::create_directory_symlink(folder_ / "corpus/data", "data");
  EXPECT_THAT(read("corpus/data/m.json"), both);
  EXPECT_THAT(read("corpus/data/m.csv"), both);
  write("corpus/data/b.wav");
  EXPECT_THAT(read("corpus/data/m.json"), says("line 2: 'b.wav' may be", "data/b.wav or ./b.wav"));
  fs::current_path(before);
}

TEST_F(Corpus, HuggingFacesAudioFolderLoads) {
  write("metadata.jsonl", R"({"file_name": "data/0.wav", "transcription": "one"}
                             {"audio": {"path": "data/1.wav"}, "sentence": "two"})");
  EXPECT_THAT(read(""), ElementsAre("data/0.wav|one|0|-1", "data/1.wav|two|0|-1"));
}

TEST_F(Corpus, LjSpeechGivesItsNormalisedTextsWithTheirQuotes) {
  write("wavs/LJ1.wav");
  write("wavs/LJ2.wav");
  write("metadata.csv",
        "LJ1|\"In 1455, he said|\"In fourteen fifty-five, he said\r\nLJ2|no "
        "more.\"\r\nwavs/LJ1.wav|three|\r\n");
  EXPECT_THAT(read(""), ElementsAre("wavs/LJ1.wav|\"In fourteen fifty-five, he said|0|-1",
                                    "wavs/LJ2.wav|no more.\"|0|-1", "wavs/LJ1.wav|three|0|-1"));
  EXPECT_THAT(read_list("LJ1|one two three four|ann\n"), says("add a header"));
  EXPECT_THAT(read_list("LJ1|a|b|c\nLJ2\n"), says("line 1: expected NAME|TEXT", "line 2"));
}

TEST_F(Corpus, AListMayBeGzipped) {
  write("m.jsonl.gz");
  for (int stream = 0; stream < 2; ++stream) {
    gzFile file = gzopen((folder_ / "m.jsonl.gz").c_str(), "ab");
    gzputs(file, (kLine + std::string(70000, ' ') + "\n").c_str());
    gzclose(file);
  }
  EXPECT_THAT(read(""), ElementsAre("d/a.wav|one two|0|-1", "d/a.wav|one two|0|-1"));
  fs::resize_file(folder_ / "m.jsonl.gz", fs::file_size(folder_ / "m.jsonl.gz") - 2);
  EXPECT_THAT(read(""), says("m.jsonl.gz", "truncated"));
}

TEST_F(Corpus, NanIsAtFaultOnlyWhereItIsUsed) {
  EXPECT_THAT(
      read_list(
          R"({"audio_filepath": "a", "duration": NaN, "snr": [-Infinity], "text": "\" NaN"})"),
      ElementsAre("a|\" NaN|0|-1"));
  EXPECT_THAT(read_list("path,text,start,end,duration\na,b,,,NaN\na,b,1,3,nan"),
              ElementsAre("a|b|0|-1", "a|b|1|2"));
  EXPECT_THAT(read_list(R"({"audio_filepath": "a", "text": "", "offset": 1, "duration": Infinity}
                           {"audio_filepath": "a", "text": NaN})"),
              says("line 1: \"duration\" is 'Infinity'", "line 2: \"text\" is not a string"));
}

TEST_F(Corpus, APipeThatOnlyDecodesIsReadAsItsFile) {
  write("text", "u one\n");
  const auto read_pipe = [&](const std::string& command) {
    write("wav.scp", "u " + command + "\n");
    return read("");
  };
  for (const char* command :
       {"flac -c -d -s a |", "flac -cds 'a'|", "/kaldi/tools/sph2pipe -f wav -p a |",
        "sox a -t wav - |", "sox  -t flac \"a\" -b 16 -t wav - |", "cat a |",
        "ffmpeg -nostdin -i a -f wav pipe:1 |"}) {
    EXPECT_THAT(read_pipe(command), ElementsAre("a|one|0|-1")) << command;
  }
  EXPECT_THAT(read_pipe("flac -c -d -s 'a (1).flac' |"), ElementsAre("a (1).flac|one|0|-1"));
  for (const char* command :
       {"sox a -t wav - speed 0.9 |", "sox a -t wav - reverse |", "sox a b -t wav - |",
        "sox a -r 8000 -t wav - |", "flac -c -d --skip=9 a |", "sph2pipe -t 1:2 a |",
        "cat a | rev |", "cat a;b |", "cat $HOME/a |", "cat *.wav |", "cat 'a |", "cat |", "|",
        "| cat a"}) {
    EXPECT_THAT(read_pipe(command), says("is the piped command")) << command;
  }
}

TEST_F(Corpus, OtherPipesAreRefusedByNameAndNeverRun) {
  write("wav.scp", "first touch " + (folder_ / "ran").string() + " |\n");
  write("text", "first one\n");
  EXPECT_THAT(read(""), says("wav.scp, line 1: 'first' is the piped command 'touch"));
  EXPECT_FALSE(fs::exists(folder_ / "ran"));
}

}  // namespace
}  // namespace tutti::asr::internal
