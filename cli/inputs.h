#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/command.h"
#include "recording/frame_input.h"

namespace weir::cli {

/// Whether the path is a recording's file or a directory, and not a capture or a raw file. Throws UsageError
/// if it does not exist.
bool is_recorded(const std::string& path);

/// The streams that a command is to read: those of some recordings, or one for each capture or raw file.
class Inputs {
public:
    /// What the command needs of the streams.
    enum class Need {
        /// A recorded format is parsed only if a flag makes that necessary, so it may be damaged.
        bytes,
        formats,
        /// Like `formats`. In a stream of tables, `--device` may also name a readout whose rows it holds.
        tables,
    };

    /// Applies those of `--format`, `--udp-port`, `--node`, `--device`, `--stream`, `--source` and `--frames`
    /// that are given. `--udp-port` has no effect on recordings. Throws UsageError, or Error if a file cannot
    /// be read.
    Inputs(const std::vector<std::string>& paths, const Arguments& arguments, Need need);

    /// Null for captures and raw files.
    const recording::Recording* recording() const { return recording_.get(); }
    std::vector<recording::FrameInput>& streams() { return streams_; }

    /// Throws UsageError if a raw file is to be read without `--format`.
    void require_format(const Arguments& arguments) const;

    /// Whether any stream has tables. If a layout cannot be compiled, as in an installation without the
    /// compiler, it warns and returns false.
    bool has_readable_tables() const;

    /// Whether `output`, which may be "-", is one of the files that are read. If so, this is its path.
    std::optional<std::string> find_file(const std::string& output) const;

private:
    void add_files(const std::vector<std::string>& paths, const Arguments& arguments);
    void add_recorded(const Arguments& arguments, Need need);
    void choose_sources(const Arguments& arguments, Need need);
    void choose_frames(const std::string& range);

    std::unique_ptr<recording::Recording> recording_;
    std::vector<recording::FrameInput> streams_;
};

}  // namespace weir::cli
