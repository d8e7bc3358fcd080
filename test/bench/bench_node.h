#pragma once

#include "core/options/value.h"
#include "process.h"
#include "scratch.h"

namespace weir::bench {

/// One `weir run`, in a folder of its own. It serves HTTP on a free port, as a user's node would.
class BenchNode {
public:
    /// `body` is its configuration, but for `name` and `monitoring`.
    BenchNode(std::string_view name, const std::string& body, const std::vector<std::string>& flags = {});
    /// Stops by itself after that long.
    BenchNode(std::string_view name, const std::string& body, Duration duration);

    const Process& process() const { return process_; }
    const Scratch& folder() const { return scratch_; }

    /// The word that follows `text` in its log, once that is there. Throws Error if it ends first.
    std::string logged(std::string_view text);
    void wait_for_start() { logged("run 1 "); }
    std::string url() { return logged("serving "); }

    /// Waits for its end. Throws Error, with its log, if the run has failed.
    Value report();
    Value stop();

    /// Reads the node's output until `other` has some, since a node stands still when its pipe is full.
    void read_until_output_of(const Process& other);

private:
    Scratch scratch_;
    Process process_;
};

/// A readout named `board` that generates frames as fast as it can, as a line of `devices`.
std::string generator(ByteCount size, std::size_t sources = 1);
/// That readout, some relays and a discard, in a chain.
std::string chain(ByteCount size, std::size_t relays, std::size_t sources = 1);

/// What the readout `board` published, in millions of frames a second.
double million_frames_a_second(const Value& report);

}  // namespace weir::bench
