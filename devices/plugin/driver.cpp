#include <fmt/core.h>

#include <map>

#include "core/error.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/plugin/instance.h"
#include "drivers/drivers.h"
#include "readout/board.h"
#include "readout/driver_description.h"

namespace weir::devices {
namespace {

constexpr std::size_t usual_read = 64 * kib;
constexpr std::size_t most_pieces = 256;
/// One poll starts no read after this long, so that a slow plugin delays neither frames nor the heartbeat.
constexpr Duration longest_poll = 1ms;
/// Between reads that find nothing, where the plugin has neither a descriptor nor a timer.
constexpr Duration usual_pause = 1ms;
/// The time spent reading after stop(), which ends a plugin that never runs dry.
constexpr Duration longest_drain = 100ms;

std::size_t read_size(const PluginOutput& output) {
    return output.longest != 0 ? output.longest : usual_read;
}

class PluginBoard final : public readout::Board {
public:
    explicit PluginBoard(const readout::BoardContext& context)
        : intake_(context.intake),
          waiter_(context.waiter),
          plugin_({.keys = context.options,
                   .device = context.device,
                   .counters = context.counters,
                   .trouble = context.trouble,
                   .watch = [this](int descriptor) { watch(descriptor); }}),
          read_size_(read_size(PluginInstance::choose_output(context.options))),
          datagrams_(plugin_.library().has(WEIR_DATAGRAMS)),
          spare_(plugin_.library().has(WEIR_CANNOT_WAIT) ? read_size_ : 0) {
        pieces_.reserve(most_pieces);
    }

    void start() override { plugin_.call(&weir_plugin::start); }

    Poll poll() override {
        if (stopping_ && (intake_.wanted() == 0 || drained_ >= longest_drain)) {
            return Poll::ended;
        }
        ByteSpan room = intake_.room(read_size_);
        if (room.empty() && spare_.empty()) {
            return Poll::full;
        }
        const int result = read_into(room.empty() ? ByteSpan(spare_) : room);
        if (!pieces_.empty()) {
            intake_.deliver(pieces_);
        }
        if (result == WEIR_INTERRUPTED || (result == WEIR_END && !datagrams_)) {
            const auto kind =
                result == WEIR_END ? readout::Piece::Kind::stream_end : readout::Piece::Kind::interruption;
            intake_.deliver(std::array{readout::Piece{{}, wall_time(), kind}});
        }
        if (result == WEIR_END || (stopping_ && result != WEIR_OK)) {
            return Poll::ended;
        }
        return result == WEIR_NOTHING && pieces_.empty() ? rest() : Poll::busy;
    }

    Instant deadline() const override { return due_; }

    void stop() override {
        stopping_ = true;
        plugin_.call(&weir_plugin::stop);
    }

private:
    void watch(int descriptor) {
        watch_.reset();
        if (descriptor >= 0) {
            watch_.emplace(waiter_, descriptor);
        }
    }

    /// Fills `pieces_`, and returns the result of the last read.
    int read_into(ByteSpan room) {
        pieces_.clear();
        const Instant began = now();
        int result = WEIR_OK;
        Duration spent{};
        while (result == WEIR_OK && room.size() >= read_size_ && pieces_.size() < most_pieces &&
               spent < longest_poll) {
            result = read_one(room);
            spent = now() - began;
        }
        drained_ += stopping_ ? spent : 0ns;
        return result;
    }

    int read_one(ByteSpan& room) {
        const std::size_t capacity = datagrams_ ? read_size_ : room.size();
        std::size_t length = 0;
        const int result = plugin_.call(&weir_plugin::read, room.data(), capacity, &length);
        if (result == WEIR_NOTHING || result == WEIR_END || result == WEIR_INTERRUPTED) {
            return result;
        }
        if (result != WEIR_OK || (length > capacity && !datagrams_)) {
            throw Error(fmt::format("the plugin's read returned {}, with {} bytes for a buffer of {}", result,
                                    length, capacity));
        }
        if (length == 0 && !datagrams_) {
            return WEIR_NOTHING;
        }
        const readout::Piece::Kind kind = !datagrams_         ? readout::Piece::Kind::bytes
                                          : length > capacity ? readout::Piece::Kind::cut_datagram
                                                              : readout::Piece::Kind::datagram;
        length = std::min(length, capacity);
        pieces_.push_back({room.first(length), wall_time(), kind});
        room = room.subspan(length);
        return WEIR_OK;
    }

    Poll rest() {
        if (watch_) {
            watch_->arm();
        }
        due_ = plugin_.timer() != 0ns ? now() + plugin_.timer() : watch_ ? never : now() + usual_pause;
        return Poll::idle;
    }

    readout::Intake& intake_;
    Waiter& waiter_;
    /// Before the plugin, which may set it while it is made and while it is destroyed.
    std::optional<readout::BoardWatch> watch_;
    PluginInstance plugin_;
    std::size_t read_size_;
    bool datagrams_;
    /// Where a board that cannot wait is read to while the pool is full.
    std::vector<std::byte> spare_;
    std::vector<readout::Piece> pieces_;
    Instant due_ = never;
    bool stopping_ = false;
    Duration drained_{};
};

readout::BoardNeeds needs(const Value& keys, const std::string& /*device*/) {
    const PluginLibrary& library = load_plugin(keys);
    const PluginOutput output = PluginInstance::choose_output(keys);
    return {.can_wait = !library.has(WEIR_CANNOT_WAIT),
            .gives_stream = !library.has(WEIR_DATAGRAMS),
            .ends_transfers = false,
            .longest = library.has(WEIR_DATAGRAMS) ? output.longest : 0,
            .room = read_size(output),
            .format = output.format ? output.format->description() : Value()};
}

std::unique_ptr<readout::Board> open_board(const readout::BoardContext& context) {
    return std::make_unique<PluginBoard>(context);
}

const readout::DriverType& plugin_driver() {
    static const readout::DriverDescription description{
        .starting_flag = {"--library", "For plugin: its shared library", "FILE",
                          "the plugin's shared library"}};
    static const readout::DriverType type{
        .name = "plugin",
        .summary = "A driver of your own: see [Plugins](../guide/plugins.md).",
        .schema = any_plugin_schema(),
        .description = &description};
    return type;
}

}  // namespace

const std::vector<const readout::DriverType*>& all_driver_types() {
    static const std::vector<const readout::DriverType*> types = [] {
        std::vector<const readout::DriverType*> all = drivers::driver_types();
        all.push_back(&plugin_driver());
        return all;
    }();
    return types;
}

std::vector<const readout::DriverType*> drivers_for(const Value& given, const std::string& folder) {
    static std::map<const PluginLibrary*, readout::DriverType> types;
    if (!given["type"].is_scalar() || lower_case(given["type"].as_text()) != plugin_driver().name ||
        given["library"].is_null()) {
        return all_driver_types();
    }
    const PluginLibrary& library = load_plugin(given, folder);
    if (library.table.kind != WEIR_DRIVER) {
        given["library"].fail(
            fmt::format("{} is a {}, and no driver: make it a device of its own, with 'type: plugin'",
                        library.path, library.kind()));
    }
    library.require_options(given);
    const readout::DriverType type{.name = plugin_driver().name,
                                   .schema = library.schema(),
                                   .needs = needs,
                                   .open = open_board,
                                   .reads_between_runs = false};
    return {&types.try_emplace(&library, type).first->second};
}

}  // namespace weir::devices
