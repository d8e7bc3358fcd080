#include "drivers/sim/generator.h"

#include <algorithm>
#include <utility>

#include "core/checksums.h"
#include "core/copy.h"

namespace weir::drivers::sim {
namespace {

/// How far the time field moves from one of a source's frames to its next, in nanoseconds.
constexpr std::uint64_t time_step = 1000;

}  // namespace

GeneratorSettings GeneratorSettings::parse(const Value& generate) {
    const auto count = [&](std::string_view key, std::uint64_t fallback) {
        return generate[key].is_null() ? fallback : generate[key].as_count();
    };
    const GeneratorSettings usual;
    return {.frames = count("frames", usual.frames),
            .size = generate["size"].is_null() ? usual.size : generate["size"].as_size(),
            .sources = count("sources", usual.sources),
            .seed = count("seed", usual.seed)};
}

Generator::Generator(const GeneratorSettings& settings, const format::Format& format,
                     const FeedPosition& from)
    : settings_(settings),
      kind_(kind_for(format::Format::parse("sim"), format)),
      as_stream_(kind_ == readout::Piece::Kind::bytes || format.length() == format::Format::Length::field),
      position_(from.inner[0]),
      stamp_size_(std::min(sizeof(std::uint64_t), settings.size - sizeof(SimHeader))),
      noise_(round_up(settings.size, 8) + bodies * cache_line),
      frame_(settings.size) {
    for (std::size_t offset = 0; offset < noise_.size(); offset += 8) {
        store(&noise_[offset], mix(~settings.seed, offset));
    }
    make_tables();
}

ByteView Generator::body(std::size_t index) const {
    return ByteView(noise_).subspan(index * cache_line, settings_.size - sizeof(SimHeader) - stamp_size_);
}

void Generator::make_tables() {
    const auto crc_of = [&](std::uint64_t stamp, std::size_t index) {
        return crc32c(body(index), crc32c(bytes_of(stamp).first(stamp_size_)));
    };
    for (std::size_t index = 0; index < bodies; ++index) {
        body_crcs_[index] = crc_of(0, index);
    }
    for (std::size_t bit = 0; bit < stamp_size_ * 8; ++bit) {
        const std::uint32_t change = crc_of(std::uint64_t{1} << bit, 0) ^ body_crcs_[0];
        auto& table = stamp_crcs_[bit / 8];
        const std::size_t value = std::size_t{1} << (bit % 8);
        for (std::size_t lower = 0; lower < value; ++lower) {
            table[value + lower] = table[lower] ^ change;
        }
    }
}

void Generator::write(ByteSpan out) {
    // Copies, which the stores to the frames cannot change, so that they stay in registers.
    const GeneratorSettings settings = settings_;
    const std::size_t stamp_size = stamp_size_;
    const std::size_t body_size = body(0).size();
    const std::byte* const noise = noise_.data();
    const std::uint64_t start = std::exchange(position_, position_ + out.size() / settings.size);
    auto source = static_cast<std::uint32_t>(start % settings.sources);
    std::uint64_t sequence = start / settings.sources;
    std::uint64_t position = start;
    for (std::byte* frame = out.data(); frame != out.data() + out.size(); frame += settings.size) {
        const std::uint64_t stamp = mix(settings.seed, position++);
        std::uint32_t crc = body_crcs_[stamp % bodies];
#pragma GCC unroll 8
        for (std::size_t index = 0; index < sizeof stamp; ++index) {
            crc ^= stamp_crcs_[index][(stamp >> (8 * index)) & 0xffU];
        }
        // Field by field: a header that is put together first and then copied stalls on its own stores.
        store(frame, SimHeader().magic);
        store(frame + offsetof(SimHeader, length), static_cast<std::uint32_t>(settings.size));
        store(frame + offsetof(SimHeader, source), source);
        store(frame + offsetof(SimHeader, crc32c), crc);
        store(frame + offsetof(SimHeader, sequence), sequence);
        store(frame + offsetof(SimHeader, time), sequence * time_step);
        std::byte* const payload = frame + sizeof(SimHeader);
        if (stamp_size == sizeof stamp) {
            store(payload, stamp);
            copy_short({noise + stamp % bodies * cache_line, body_size}, payload + sizeof stamp);
        } else {
            std::memcpy(payload, &stamp, stamp_size);
        }
        if (++source == settings.sources) {
            source = 0;
            ++sequence;
        }
    }
}

std::optional<readout::Piece> Generator::next() {
    if (ended()) {
        return {};
    }
    write(frame_);
    return readout::Piece{.data = frame_, .kind = kind_};
}

bool Generator::pour(readout::Intake& intake) {
    if (!as_stream_) {
        return Feed::pour(intake);
    }
    const ByteSpan room = intake.room(settings_.size);
    if (room.empty()) {
        return false;
    }
    const std::uint64_t fit = std::max<ByteCount>(1, std::min(room.size(), burst_bytes) / settings_.size);
    const ByteSpan out =
        room.first(std::min({fit, settings_.frames - position_, intake.wanted()}) * settings_.size);
    write(out);
    deliver_piece(intake, {.data = out});
    return true;
}

}  // namespace weir::drivers::sim
