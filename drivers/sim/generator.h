#pragma once

#include <vector>

#include "drivers/sim/feed.h"

namespace weir::drivers::sim {

/// The header of the `sim` preset.
struct SimHeader {
    std::array<char, 4> magic = {'W', 'E', 'I', 'R'};
    std::uint32_t length = 0;
    std::uint32_t source = 0;
    std::uint32_t crc32c = 0;
    std::uint64_t sequence = 0;
    std::uint64_t time = 0;
};
static_assert(sizeof(SimHeader) == 32);

struct GeneratorSettings {
    /// Reads the `generate` map.
    static GeneratorSettings parse(const Value& generate);

    /// Of all sources together.
    std::uint64_t frames = UINT64_MAX;
    std::size_t size = kib;
    std::uint64_t sources = 1;
    std::uint64_t seed = 0;
};

/// Makes `sim` frames, each a function of the settings and its position alone. The sources take turns.
///
/// A payload is a stamp that differs in every frame, and then one of a few bodies. A CRC is linear, so the
/// payload's is that of its body, changed by a table entry for each byte of the stamp: no payload is read.
class Generator final : public Feed {
public:
    Generator(const GeneratorSettings& settings, const format::Format& format, const FeedPosition& from);

    std::optional<readout::Piece> next() override;
    bool pour(readout::Intake& intake) override;
    bool ended() const override { return position_ >= settings_.frames; }
    FeedPosition position() const override { return {.inner = {position_}}; }

private:
    static constexpr std::size_t bodies = 16;

    ByteView body(std::size_t index) const;
    void make_tables();
    /// Fills `out` with the next frames.
    void write(ByteSpan out);

    GeneratorSettings settings_;
    readout::Piece::Kind kind_;
    /// Whether the readout's format finds the frames in a piece that holds many.
    bool as_stream_;
    std::uint64_t position_;

    std::size_t stamp_size_;
    /// The bodies overlap in this.
    std::vector<std::byte> noise_;
    std::array<std::uint32_t, bodies> body_crcs_{};
    std::array<std::array<std::uint32_t, 256>, 8> stamp_crcs_{};
    std::vector<std::byte> frame_;
};

}  // namespace weir::drivers::sim
