#pragma once

#include <memory>
#include <string>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir::recording {

/// The content of a regular file, decompressed if it is gzipped.
///
/// A raw stream may start with gzip's signature by chance. A file therefore counts as gzipped only if its
/// start also decompresses without error, or its whole header is as gzip writes it.
class InputFile {
public:
    /// Throws Error, with the path, when it is no regular file or cannot be read.
    explicit InputFile(const std::string& path);
    ~InputFile();

    /// Fills `into`, and returns less only at the end. Throws Error when the system cannot read.
    std::size_t read(ByteSpan into);

    /// Offsets count decompressed bytes. In a gzipped file, seek() decompresses everything before `offset`.
    std::uint64_t offset() const { return offset_; }
    void seek(std::uint64_t offset);

    bool gzipped() const { return gzip_ != nullptr; }
    /// Why a gzipped file ended early, such as "is cut short". Empty if it did not.
    const std::string& flaw() const { return flaw_; }

private:
    struct Gzip;

    std::size_t read_at(std::uint64_t offset, ByteSpan into) const;
    std::size_t unpack(ByteSpan into);
    bool starts_member(std::uint64_t offset) const;
    bool has_usual_header() const;
    bool is_zero_from(std::uint64_t offset) const;
    void rewind();

    std::string path_;
    Fd fd_;
    std::unique_ptr<Gzip> gzip_;
    std::uint64_t offset_ = 0;
    std::string flaw_;
};

}  // namespace weir::recording
