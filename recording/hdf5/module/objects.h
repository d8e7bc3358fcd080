#pragma once

#include <hdf5.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/bytes.h"

namespace weir::recording::hdf5 {

/// Throws Error with the library's cause if a call's result is negative.
void check(std::int64_t result);

/// Owns one of the library's identifiers, of any kind.
class Id {
public:
    /// Throws if the call that made it failed.
    explicit Id(hid_t id) : id_(id) { check(id); }
    Id(Id&& other) noexcept : id_(other.release()) {}
    ~Id();

    operator hid_t() const { return id_; }
    hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

private:
    hid_t id_;
};

/// A new HDF5 file. It has a temporary name until close(), and is removed if close() is never called.
class File {
public:
    explicit File(const std::string& path);
    ~File();

    hid_t root() const { return file_; }
    /// Everything in it must be closed first.
    void close();

private:
    std::string path_;
    std::string temporary_;
    Id file_;
};

/// Escapes any text as an HDF5 link name. Different texts give different names, and none contains '#'.
std::string link_name(std::string_view text);

Id make_group(hid_t parent, const std::string& name);

void set_text(hid_t object, const char* name, const std::string& text);
void set_count(hid_t object, const char* name, std::uint64_t count);
void set_number(hid_t object, const char* name, double number);

/// The type that numpy spells like "<u2".
Id numpy_type(const std::string& dtype);
/// One byte, which h5py reads as a bool.
Id flag_type();

/// A dataset that grows along its first axis. It buffers one chunk: about 1 MiB, or one row.
class Dataset {
public:
    /// `row` is the shape after the first axis, and has no 0. `expected_rows` keeps small datasets small.
    Dataset(hid_t group, const std::string& name, hid_t type, std::uint64_t expected_rows,
            const std::vector<hsize_t>& row = {});

    hid_t id() const { return dataset_; }
    ByteCount row_size() const { return row_size_; }
    /// The rows that are written, without those still buffered.
    std::uint64_t rows() const { return shape_[0]; }

    /// Whole rows, in the dataset's own type.
    void append(ByteView rows);
    template <class Row>
    void append_row(const Row& row) {
        append(std::as_bytes(std::span(&row, 1)));
    }
    /// Writes the buffered rows.
    void flush();
    /// Replaces `bytes` with a chunk's worth of the written rows, from `first` on.
    void read_chunk(std::uint64_t first, std::vector<std::byte>& bytes) const;

private:
    Id create(hid_t group, const std::string& name) const;
    /// The dataspaces of some rows: in memory, and in the file.
    std::pair<Id, Id> select(hsize_t first, hsize_t rows) const;

    Id type_;
    std::vector<hsize_t> shape_;
    ByteCount row_size_;
    hsize_t chunk_rows_;
    Id dataset_;
    std::vector<std::byte> held_;
};

}  // namespace weir::recording::hdf5
