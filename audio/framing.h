#pragma once

// What the feature modules have in common. Each of them takes
//
//   waves    [samples], [B, samples] or [B, 1, samples], floating point, on the module's device;
//   lengths  optionally [B], int32 or int64, on the CPU or on the waves' device.
//
// With lengths, each clip is padded at its own end and its features are zero past its frames, so
// they depend neither on the batch nor on what lies in the padding. Features are float64 for
// float64 waves and float32 otherwise, also under autocast. Several threads may call one module.
//
// Constructors throw std::invalid_argument for impossible options. So does forward() for a bad
// shape, or waves too short for one frame, and on the CPU for a length out of range or a sample
// that is not finite. Other devices are never waited for: there, lengths are clamped instead.

namespace tutti::audio {

enum class Window { kHann, kHamming, kBlackman, kBlackmanHarris, kBartlett, kRectangular };

// What centred frames see beyond a clip's ends. A short clip is reflected as often as needed.
enum class PadMode { kReflect, kZeros };

// kComplex adds a last axis of two: the real and the imaginary part. kPhase is in radians.
enum class SpectrumFormat { kComplex, kMagnitude, kPhase };

// What a bin of Cqt or Vqt is multiplied by: the root of its kernel's length (librosa), 1, or 2.
enum class CqtScale { kLibrosa, kConvolutional, kWrap };

}  // namespace tutti::audio
