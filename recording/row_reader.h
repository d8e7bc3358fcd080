#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "format/context.h"
#include "recording/frame_input.h"

namespace weir::recording {

/// The column that tells the rows of several readouts apart. Its labels are their names.
inline constexpr std::string_view readout_column = "readout";

/// Takes some rows, which are valid during the call. `table` and `readout` are positions in a TableSet.
using RowVisitor = std::function<void(std::size_t table, std::size_t readout, const format::TableView& rows)>;

/// The tables that the frames of this format are, or that its layout makes of them.
const std::vector<format::TableInfo>& tables_in(const format::Format& format);

/// Gives the rows of one stream's frames, whether these are tables or have to be decoded.
class RowReader {
public:
    /// The format has tables_in(). Throws Error if its layout cannot be compiled.
    explicit RowReader(const format::Format& format);

    /// Null if the frames are tables.
    format::StreamDecoder* decoder() { return decoder_ ? &*decoder_ : nullptr; }

    /// Takes the frames in the order of their numbers.
    void read(std::span<const RecordedFrame> frames, const RowVisitor& visit);

    /// Takes frames whose rows are not wanted. They may still set state that later rows use.
    void pass_over(std::span<const RecordedFrame> frames);

    /// The frames so far that did not fit.
    const format::Decoder::Undecoded& undecoded() {
        return decoder_ ? decoder_->decoder().undecoded() : unfit_;
    }

private:
    void decode(std::uint64_t first, std::span<const ByteView> frames, const RowVisitor& visit);

    format::Format format_;
    std::optional<format::StreamDecoder> decoder_;
    std::vector<ByteView> consecutive_;
    format::TableView view_;
    format::Decoder::Undecoded unfit_;
};

/// Passes the wanted rows of an input to `visit`, and sets the input's findings.
void read_rows(FrameInput& input, const RowVisitor& visit);

/// One line for the user: how many frames could not be decoded, and why.
std::string undecoded_text(const format::Decoder::Undecoded& undecoded);

}  // namespace weir::recording
