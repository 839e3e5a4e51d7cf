#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <utility>
#include <vector>

namespace tutti::values_internal {

// What walk() calls on its way through a nested value.
class Visitor {
 public:
  virtual ~Visitor() = default;

  // Returns the tensor's replacement. It may be undefined.
  virtual at::Tensor tensor(const at::Tensor& tensor) = 0;

  // Reports a plain value or a container's layout. The text is made only if it is wanted.
  template <class Describe>
  void note(const Describe& describe) {
    if (wants_notes()) take_note(describe());
  }

  // Comes before the note of a plain value that is a number.
  virtual void see_number() {}

  // Where the walk is, such as `argument 1["mask"]`.
  std::string path() const;

  // Extends the path for as long as it lives.
  class Step {
   public:
    Step(Visitor& visitor, std::string name) : steps_(visitor.steps_) {
      steps_.push_back(std::move(name));
    }
    Step(const Step&) = delete;
    ~Step() { steps_.pop_back(); }

   private:
    std::vector<std::string>& steps_;
  };

 protected:
  virtual bool wants_notes() const { return false; }
  virtual void take_note(const std::string& /*text*/) {}

 private:
  std::vector<std::string> steps_;
};

// walk() for TorchScript's values, whose structure is known only at run time.
c10::IValue walk_ivalue(Visitor& visitor, const c10::IValue& value);

// The shortest text that reads back as `value`.
std::string number_text(double value);

}  // namespace tutti::values_internal
