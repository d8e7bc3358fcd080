#include <array>
#include <utility>

#include "benchmarks.h"
#include "contest.h"
#include "core/error.h"
#include "format/decode/decoder.h"
#include "recording/capture/frame_file.h"

// Each loop here is what one would write for its format alone. It makes the preset's checks, and fills the
// preset's columns. Its memory is reserved beforehand, so it need not look for room.

namespace weir::bench {
namespace {

using Frames = std::span<const ByteView>;

/// As a stage does, both contenders take this much input at a time and then start their tables afresh.
constexpr ByteCount batch_bytes = 256 * kib;
constexpr std::size_t most_rows = 2 * mib;

template <class T>
using Column = std::array<T, most_rows>;

class SrsLoop {
public:
    [[gnu::noinline]] std::size_t decode(Frames frames) {
        std::size_t rows = 0;
        for (const ByteView frame : frames) {
            if (frame.size() < 16 || (frame.size() - 16) % 6 != 0) {
                continue;
            }
            const unsigned board = load<std::uint8_t>(&frame[7]) >> 4U;
            const std::uint32_t count = __builtin_bswap32(load<std::uint32_t>(frame.data()));
            if (std::exchange(next_[board], count + 1) != count) {
                for (Marker& marker : markers_[board]) {
                    marker.is_stale = marker.is_known;
                }
            }
            for (std::size_t at = 16; at < frame.size(); at += 6) {
                const std::uint64_t word =
                    __builtin_bswap64(load<std::uint64_t>(&frame[at - 2])) << 16U >> 16U;
                if ((word & 0x8000U) == 0) {
                    markers_[board][word >> 10U & 31U] = {(word >> 16U << 10U) | (word & 1023U), true, false};
                } else {
                    add_hit(rows++, board, word);
                }
            }
        }
        return rows;
    }

    Column<std::int64_t> ticks;

private:
    struct Marker {
        std::uint64_t time;
        bool is_known;
        bool is_stale;
    };

    void add_hit(std::size_t row, unsigned board, std::uint64_t word) {
        const std::uint64_t offset = word >> 43U;
        const Marker marker = markers_[board][word >> 38U & 31U];
        std::uint64_t bcid = word >> 16U & 4095U;
        for (const unsigned places : {1, 2, 4, 8}) {
            bcid ^= bcid >> places;
        }
        const bool is_known = marker.is_known && offset != 16;
        fec_[row] = static_cast<std::uint8_t>(board);
        vmm_[row] = word >> 38U & 31U;
        channel_[row] = word >> 8U & 63U;
        adc_[row] = word >> 28U & 1023U;
        tdc_[row] = word & 255U;
        over_threshold_[row] = word >> 14U & 1U;
        ticks[row] = is_known
                         ? static_cast<std::int64_t>(marker.time + 4096 * (offset == 31 ? -1 : offset) + bcid)
                         : 0;
        known_[row] = is_known;
        stale_[row] = is_known && marker.is_stale;
    }

    std::array<std::array<Marker, 32>, 16> markers_;
    std::array<std::uint32_t, 16> next_;
    Column<std::uint8_t> fec_, vmm_, channel_, tdc_, over_threshold_, known_, stale_;
    Column<std::uint16_t> adc_;
};

class Tpx3Loop {
public:
    [[gnu::noinline]] std::size_t decode(Frames frames) {
        std::size_t rows = 0;
        std::size_t edges = 0;
        for (const ByteView frame : frames) {
            if (frame.size() < 8 || frame.size() % 8 != 0) {
                continue;
            }
            const auto chip = load<std::uint8_t>(&frame[4]);
            for (std::size_t at = 8; at < frame.size(); at += 8) {
                const auto word = load<std::uint64_t>(&frame[at]);
                const std::uint64_t type = word >> 56U;
                if (type >> 4U == 0xB) {
                    add_hit(rows++, chip, word);
                } else if (type == 0x44) {
                    low_[chip] = word >> 16U & UINT32_MAX;
                } else if (type == 0x45 && low_[chip]) {
                    const std::uint64_t whole = (word >> 16U & UINT16_MAX) << 32U | *low_[chip];
                    global_ = whole != 0 ? static_cast<std::int64_t>(whole) : global_;
                } else if (type == 0x6A || type == 0x6B || type == 0x6E || type == 0x6F) {
                    add_edge(edges++, chip, word);
                }
            }
        }
        return rows;
    }

    Column<std::int64_t> ticks;

private:
    std::int64_t unwrapped(std::uint64_t value, unsigned bits, std::int64_t scale) const {
        const std::int64_t lowest = scale * global_ - (std::int64_t{1} << (bits - 1));
        return global_ == 0
                   ? 0
                   : lowest + ((static_cast<std::int64_t>(value) - lowest) & ((std::int64_t{1} << bits) - 1));
    }

    void add_hit(std::size_t row, std::uint8_t chip, std::uint64_t word) {
        chip_[row] = chip;
        x_[row] = (word >> 52U & 0xFEU) | (word >> 46U & 1U);
        y_[row] = (word >> 45U & 0xFCU) | (word >> 44U & 3U);
        tot_[row] = word >> 20U & 1023U;
        ftoa_[row] = word >> 16U & 15U;
        ticks[row] = unwrapped((word & UINT16_MAX) << 14U | (word >> 30U & 0x3FFFU), 30, 1);
        known_[row] = global_ != 0;
    }

    void add_edge(std::size_t row, std::uint8_t chip, std::uint64_t word) {
        const std::uint64_t type = word >> 56U;
        edge_chip_[row] = chip;
        input_[row] = type == 0x6A || type == 0x6F ? 1 : 2;
        rising_[row] = type >= 0x6E;
        trigger_[row] = word >> 44U & 4095U;
        fine_[row] = word >> 5U & 15U;
        edge_ticks_[row] = unwrapped(word >> 9U, 35, 8);
        edge_known_[row] = global_ != 0;
    }

    std::array<std::optional<std::uint32_t>, 256> low_;
    std::int64_t global_;
    Column<std::uint8_t> chip_, x_, y_, ftoa_, known_, edge_chip_, input_, rising_, fine_, edge_known_;
    Column<std::uint16_t> tot_, trigger_;
    Column<std::int64_t> edge_ticks_;
};

class Evt2Loop {
public:
    [[gnu::noinline]] std::size_t decode(Frames frames) {
        std::size_t rows = 0;
        std::size_t triggers = 0;
        std::optional<std::uint64_t> high = high_;
        for (const ByteView frame : frames) {
            for (std::size_t at = 0; at + 4 <= frame.size(); at += 4) {
                const auto word = load<std::uint32_t>(&frame[at]);
                const std::uint64_t time = high ? *high * 64 + (word >> 22U & 63U) : 0;
                if (word >> 28U <= 1) {
                    x_[rows] = word >> 11U & 2047U;
                    y_[rows] = word & 2047U;
                    polarity_[rows] = static_cast<std::uint8_t>(word >> 28U);
                    known_[rows] = high.has_value();
                    stale_[rows] = is_stale_;
                    ticks[rows++] = time;
                } else if (word >> 28U == 8) {
                    high = word & 0xFFFFFFFU;
                    is_stale_ = false;
                } else if (word >> 28U == 10) {
                    input_[triggers] = word >> 8U & 31U;
                    level_[triggers] = word & 1U;
                    trigger_ticks_[triggers++] = time;
                }
            }
        }
        high_ = high;
        return rows;
    }

    Column<std::uint64_t> ticks;

private:
    std::optional<std::uint64_t> high_;
    bool is_stale_;
    Column<std::uint16_t> x_, y_;
    Column<std::uint8_t> polarity_, known_, stale_, input_, level_;
    Column<std::uint64_t> trigger_ticks_;
};

class WaveDumpLoop {
public:
    [[gnu::noinline]] std::size_t decode(Frames frames) {
        std::size_t rows = 0;
        for (const ByteView frame : frames) {
            if (frame.size() < 24 || frame.size() % 2 != 0) {
                continue;
            }
            board_[rows] = load<std::uint32_t>(&frame[4]);
            channel_[rows] = load<std::uint32_t>(&frame[12]);
            event_[rows] = load<std::uint32_t>(&frame[16]);
            ticks[rows] = load<std::uint32_t>(&frame[20]);
            std::memcpy(&samples_[starts_[rows]], frame.data() + 24, frame.size() - 24);
            starts_[rows + 1] = starts_[rows] + static_cast<std::uint32_t>(frame.size() - 24) / 2;
            ++rows;
        }
        return rows;
    }

    Column<std::uint32_t> ticks;

private:
    Column<std::uint32_t> board_, channel_, event_, starts_;
    Column<std::uint16_t> samples_;
};

/// A sample's frames, in memory and in batches.
struct Sample {
    Sample(const std::string& path, const char* preset) : format(format::Format::parse(preset)) {
        recording::FrameFile file(path, format, std::nullopt);
        std::vector<std::size_t> sizes;
        while (const recording::FrameFile::Batch* batch = file.next()) {
            for (ByteView frame : batch->frames) {
                // A format of any length is cut as a readout's reads would cut it.
                while (!frame.empty()) {
                    const std::size_t most = format.length() == format::Format::Length::any ? 64 * kib : mib;
                    sizes.push_back(std::min(frame.size(), most));
                    bytes.insert(bytes.end(), frame.begin(), frame.begin() + std::ptrdiff_t(sizes.back()));
                    frame = frame.subspan(sizes.back());
                }
            }
        }
        ByteCount offset = 0;
        for (const std::size_t size : sizes) {
            batches.resize(offset / batch_bytes + 1);
            batches.back().push_back(ByteView(bytes).subspan(std::exchange(offset, offset + size), size));
        }
    }

    format::Format format;
    std::vector<std::byte> bytes;
    std::vector<std::vector<ByteView>> batches;
};

/// Millions of hits a second.
double time_batches(const Sample& sample, Duration duration,
                    const std::function<std::size_t(Frames)>& decode) {
    const Instant start = now();
    std::uint64_t hits = 0;
    while (now() - start < duration) {
        for (const std::vector<ByteView>& batch : sample.batches) {
            hits += decode(batch);
        }
    }
    return static_cast<double>(hits) / to_seconds(now() - start) / 1e6;
}

template <class Loop>
void compare(Results& results, Duration duration, const std::string& path, const char* preset) {
    const Sample sample(path, preset);
    format::Decoder decoder(sample.format);
    const format::Rows& hits = decoder.tables()[0];
    const auto from_description = [&](Frames frames) {
        for (format::Rows& table : decoder.tables()) {
            table.clear();
        }
        decoder.decode(frames);
        return hits.size();
    };
    const auto loop = std::make_unique<Loop>();
    const auto by_hand = [&loop](Frames frames) { return loop->decode(frames); };
    for (const std::vector<ByteView>& batch : sample.batches) {
        const std::size_t rows = from_description(batch);
        const std::byte* ticks = hits.view().columns[*hits.info().find("ticks")].values;
        if (by_hand(batch) != rows ||
            std::memcmp(ticks, loop->ticks.data(), rows * sizeof loop->ticks[0]) != 0) {
            throw Error(path + ": the preset and the hand-written loop give different hits");
        }
    }
    results.hold(preset, "M hits/s",
                 {{"weir", [&] { return time_batches(sample, duration, from_description); }},
                  {"by hand", [&] { return time_batches(sample, duration, by_hand); }}});
}

int run_decode(const Arguments& arguments) {
    const Rounds rounds(arguments);
    Results results(rounds);
    const std::string folder = arguments.get("--samples").value_or(WEIR_SAMPLES);
    compare<SrsLoop>(results, rounds.duration, folder + "/srs/example.pcapng", "srs");
    compare<Tpx3Loop>(results, rounds.duration, folder + "/tpx3/suann_socket_background_serval32.tpx3",
                      "tpx3");
    compare<Evt2Loop>(results, rounds.duration, folder + "/evt2/evt2.raw", "evt2");
    compare<WaveDumpLoop>(results, rounds.duration, folder + "/caen/one_channel_WD1.dat", "wavedump1");
    return results.print(arguments);
}

}  // namespace

Command decode_command() {
    return {
        .name = "decode",
        .summary = "Decoding real samples from a description, beside a loop written for each format",
        .parameters = Rounds::parameters({{"--samples", "The folder of samples (../shared/samples)", "DIR"}}),
        .run = run_decode};
}

}  // namespace weir::bench
