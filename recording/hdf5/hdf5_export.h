#pragma once

#include <functional>
#include <string>
#include <vector>

#include "recording/row_reader.h"

namespace weir::recording {

/// What goes into one HDF5 file.
struct Hdf5Contents {
    struct Table {
        const format::TableInfo* info;
        /// The devices whose rows it has. There is at least one.
        std::vector<std::string> devices;
    };

    /// Null if the data comes from captures or raw files.
    const Recording* recording = nullptr;
    /// The streams whose wanted frames are written.
    std::vector<FrameInput*> frames;
    /// Several may have one name.
    std::vector<Table> tables;
    /// Passes on all rows of `tables`. It is not called if there are none.
    std::function<void(const RowVisitor&)> read_rows;
    /// It is called last, and returns a map with the keys `quality`, `losses`, `errors` and `faults`.
    std::function<Value()> verdict;
};

/// What lib/weir/hdf5.so offers.
struct Hdf5Module {
    /// Writes the file that docs/guide/hdf5.md describes, and returns the number of frames and rows in it. It
    /// also runs Recording::survey(). `path` appears only once the file is complete. Throws Error.
    std::uint64_t (*write)(const Hdf5Contents& contents, const std::string& path);
};

}  // namespace weir::recording
