// A function of a vendor's library that throws when it fails.
#pragma once

#include <string>

#include "ffi/error.h"

namespace dotopt {

// `Library` has FindSymbol(name) and ErrorName(result). Both vendors return zero for success.
template <typename Library, typename Signature>
class CheckedFunction {
 public:
  explicit CheckedFunction(const char* name)
      : name_(name), function_(reinterpret_cast<Signature*>(Library::FindSymbol(name))) {}

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    if (auto result = function_(arguments...)) {
      const char* error = Library::ErrorName(result);
      throw LaunchError(std::string(name_) + " failed with " +
                        (error ? error : "error " + std::to_string(result)));
    }
  }

 private:
  const char* name_;
  Signature* function_;
};

}  // namespace dotopt
