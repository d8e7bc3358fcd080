#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weir {

/// A failure whose message says where and why. If it ends a command, the exit status is 1.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Bad usage or configuration, which a retry cannot fix. The exit status is 2.
class UsageError : public Error {
public:
    using Error::Error;
};

/// The system's words for an errno value, in lower case: "permission denied".
std::string errno_text(int code = errno);

/// Throws Error("WHAT: CAUSE").
[[noreturn]] void throw_errno(std::string_view what, int code = errno);

}  // namespace weir
