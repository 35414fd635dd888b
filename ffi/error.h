// The one exception that the launcher throws. The handlers turn it into an XLA error.
#pragma once

#include <stdexcept>

namespace dotopt {

class LaunchError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dotopt
