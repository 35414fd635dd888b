// What the fake drivers share: a log of calls, and a way to make one fail. Each has its own copy.
#pragma once

#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace {

std::string failing_call;

std::mutex log_mutex;
std::string call_log;

// Writes one line of JSON, as it goes out of scope.
class Record {
 public:
  explicit Record(const char* call) { line_ << "{\"call\":\"" << call << '"'; }
  ~Record() {
    std::lock_guard lock(log_mutex);
    call_log += line_.str() + "}\n";
  }

  Record& Text(const char* key, const std::string& text) { return Value(key, '"' + text + '"'); }

  template <typename T>
  Record& Value(const char* key, const T& value) {
    line_ << ",\"" << key << "\":" << value;
    return *this;
  }

  template <typename T>
  Record& List(const char* key, const std::vector<T>& values) {
    Value(key, '[');
    for (size_t i = 0; i < values.size(); ++i) line_ << (i ? "," : "") << values[i];
    line_ << ']';
    return *this;
  }

 private:
  std::ostringstream line_;
};

std::string QuotedHex(const void* data, size_t size) {
  std::string text = "\"";
  for (size_t i = 0; i < size; ++i) {
    unsigned byte = static_cast<const unsigned char*>(data)[i];
    text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  return text + '"';
}

// A code image is the sizes of its kernel's parameters, as text.
std::vector<size_t> ParameterBytes(const void* image) {
  std::vector<size_t> sizes;
  std::istringstream text(static_cast<const char*>(image));
  for (size_t size; text >> size;) sizes.push_back(size);
  return sizes;
}

std::vector<std::string> ArgumentValues(const std::vector<size_t>& sizes, void** arguments) {
  std::vector<std::string> values;
  for (size_t size : sizes) values.push_back(QuotedHex(*arguments++, size));
  return values;
}

}  // namespace

extern "C" {

void fake_fail(const char* call) { failing_call = call; }
const char* fake_take_log() {
  static std::string taken;
  taken = std::exchange(call_log, "");
  return taken.c_str();
}

}  // extern "C"
