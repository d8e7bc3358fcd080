#include <filesystem>

#include "core/error.h"
#include "core/log.h"
#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/dpdk/module/eal.h"
#include "drivers/dpdk/module/receiver.h"
#include "recording/capture/capture.h"

namespace weir::drivers {
namespace {

constexpr Duration look_interval = 100ms;

std::string mac_text(const MacAddress& mac) {
    return fmt::format("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", mac[0], mac[1], mac[2], mac[3], mac[4],
                       mac[5]);
}

/// Follows a total that starts at 0 in each process with a counter that outlives them.
class Tally {
public:
    Tally(NamedCounters& counters, std::string_view name, std::string_view help, std::string_view warning)
        : counter_(counters.get(name, help)), warning_(warning) {}

    void update(std::uint64_t total) {
        if (total > total_) {
            if (total_ == 0) {
                log_line(LogLevel::warning, warning_);
            }
            counter_.add(total - std::exchange(total_, total));
        }
    }

private:
    Counter& counter_;
    std::string_view warning_;
    std::uint64_t total_ = 0;
};

/// `net_pcap` does not say why it could not read on, and in older releases not even that it could not. This
/// reads its file again to tell.
class CaptureCheck {
public:
    explicit CaptureCheck(std::string path) : path_(std::move(path)) {}

    /// Reads on a little, and returns whether it has given its verdict. `played` packets came from DPDK.
    bool step(std::uint64_t played, const readout::BoardContext& context) {
        if (!file_) {
            // A pipe cannot be read twice.
            if (!std::filesystem::is_regular_file(path_)) {
                return true;
            }
            file_ = recording::open_capture(path_);
        }
        for (std::size_t left = DpdkSettings::burst; left != 0; --left, ++packets_) {
            if (!file_->next()) {
                judge(played, context);
                return true;
            }
        }
        return false;
    }

    bool found_flaw() const { return file_ && !file_->flaw().empty(); }

private:
    void judge(std::uint64_t played, const readout::BoardContext& context) const {
        if (file_->is_only_cut()) {
            context.counters.get("cut_captures", "Captures that end inside a packet").set(1);
        } else if (!file_->flaw().empty()) {
            context.fail_run(fmt::format("the input {} {}", path_, file_->flaw()));
        }
        if (played < packets_) {
            context.fail_run(
                fmt::format("DPDK read only {} of the {} packets in {}: play it with the sim driver", played,
                            packets_, path_));
        }
    }

    std::string path_;
    std::unique_ptr<recording::PacketFile> file_;
    std::uint64_t packets_ = 0;
};

/// All that lives as long as DPDK has the NIC.
struct OpenNic {
    OpenNic(const DpdkSettings& settings, const readout::BoardContext& context)
        : eal(settings, context.intake.pool().size()),
          port(settings),
          buffers(settings, port, context.intake),
          sent(context.counters.get("control_packets_sent", "ARP and IGMP packets that were sent")),
          responder(port.mac(), settings.addresses,
                    [this](ByteView frame) { sent.add(port.send(frame) ? 1 : 0); }),
          receiver(settings, context, port, buffers, responder) {
        port.start(buffers.mempool());
        context.counters
            .get("zero_copy", "1 if the NIC writes into the pool, 0 if each datagram is copied",
                 CounterKind::gauge)
            .set(buffers.in_pool() ? 1 : 0);
        log_info(
            "receiving on {} ({}, {}) {}", port.name(), port.driver(), mac_text(port.mac()),
            buffers.in_pool() ? "on the zero-copy path" : "on the copy path, since " + buffers.why_copies());
    }

    Eal eal;
    NicPort port;
    PacketBuffers buffers;
    Counter& sent;
    ArpIgmpResponder responder;
    PacketReceiver receiver;
};

class DpdkBoard final : public readout::Board {
public:
    explicit DpdkBoard(const readout::BoardContext& context)
        : context_(context),
          settings_(context.options),
          link_up_(context.counters.get("link_up", "1 while the NIC has a link", CounterKind::gauge)),
          missed_(context.counters, "nic_drops", "Packets that the NIC dropped with its queue full",
                  "the NIC is dropping packets: give the readout a core of its own with `cpus`, set "
                  "`idle_sleep: 0 s`, or raise `descriptors`"),
          errors_(
              context.counters, "nic_error_drops", "Packets that the NIC found damaged or too long",
              "the NIC is dropping bad packets: raise `mtu` if the board sends jumbo frames, or check the "
              "cable"),
          shortages_(context.counters, "nic_buffer_shortages", "Times that the NIC found no free buffer",
                     "the NIC is short of buffers"),
          fragments_(context.counters, "fragment_drops", "Datagrams of which an IP fragment never came",
                     "IP fragments are missing, so their datagrams are lost") {
        link_up_.set(0);
        look(now());
    }

    void start() override {
        if (settings_.file_ends()) {
            // A successor plays the file from its start, and the intake passes over what it has had.
            context_.intake.mark({});
        }
        // The link may have come up since, and the groups must be joined before the board sends.
        look(now());
    }

    Poll poll() override {
        const Instant time = now();
        if (time >= next_look_ && !stopping_) {
            look(time);
        }
        const std::size_t packets = nic_ && !check_ ? nic_->receiver.receive(time) : 0;
        received_ += packets;
        left_ -= std::min(left_, packets);
        if (stopping_ ? packets == 0 || left_ == 0 : nic_ && packets == 0 && settings_.file_ends()) {
            if (!stopping_ && !has_checked_file()) {
                return Poll::busy;
            }
            finish();
            return Poll::ended;
        }
        if (packets != 0) {
            last_packet_ = time;
        }
        // The sleeps grow with the silence, so that a short pause in a fast stream cannot fill the queue.
        deadline_ =
            nic_ ? time + std::min<Duration>((time - last_packet_) / 8, settings_.idle_sleep) : next_look_;
        return packets != 0 || (nic_ && settings_.idle_sleep == 0s) ? Poll::busy : Poll::idle;
    }

    Instant deadline() const override { return deadline_; }

    void stop() override {
        stopping_ = true;
        // No more than this was waiting, so a board that keeps on sending cannot hold up the stop.
        left_ = nic_ && !settings_.plays_file() ? nic_->port.reserve() : 0;
    }

    std::uint64_t attachment() const override { return link_up_.get() != 0 ? attachments_ : 0; }

private:
    /// All that is not the data path.
    void look(Instant time) {
        next_look_ = time + look_interval;
        if (!nic_) {
            const std::string obstacle = nic_obstacle(settings_);
            if (!obstacle.empty() && !context_.successor) {
                throw Error(obstacle);
            }
            if (!obstacle.empty()) {
                context_.trouble.set(obstacle);
                return;
            }
            nic_.emplace(settings_, context_);
        }
        watch_link(time);
        count_drops(!settings_.file_ends());
        if (nic_->responder.rival() && !std::exchange(warned_of_rival_, true)) {
            log_warning("{} claims the same IP address, and may get the board's data: change `ip`",
                        mac_text(*nic_->responder.rival()));
        }
    }

    void watch_link(Instant time) {
        const bool up = nic_->port.link().link_status == RTE_ETH_LINK_UP;
        const bool was_up = link_up_.get() != 0;
        link_up_.set(up ? 1 : 0);
        if (up && was_up) {
            nic_->responder.tick(time);
        } else if (up) {
            ++attachments_;
            nic_->responder.join(time);
            context_.trouble.set("");
            log_info("the link is up");
        } else {
            context_.trouble.set(
                fmt::format("the link of the NIC {} is down: check the cable, and that the board "
                            "or switch is on",
                            nic_->port.name()));
        }
        if (was_up && !up) {
            log_warning("the link is down");
            // What is in the queues came before the gap.
            for (std::size_t left = nic_->port.reserve(), got = 1; left != 0 && got != 0;
                 left -= std::min(left, got)) {
                got = nic_->receiver.receive(time);
            }
            context_.intake.deliver(std::array{readout::Piece{.kind = readout::Piece::Kind::interruption}});
        }
    }

    /// `net_pcap` counts a flaw of its file among the errors, so those wait for the CaptureCheck.
    void count_drops(bool with_errors) {
        if (const std::optional<rte_eth_stats> statistics = nic_->port.statistics()) {
            missed_.update(statistics->imissed);
            errors_.update(with_errors ? statistics->ierrors : 0);
            shortages_.update(statistics->rx_nombuf);
        }
        fragments_.update(nic_->receiver.lost_in_fragments());
    }

    bool has_checked_file() {
        if (!check_) {
            check_.emplace(settings_.vdev_parameter("rx_pcap").value_or(""));
        }
        return check_->step(received_, context_);
    }

    void finish() {
        if (nic_) {
            nic_->receiver.finish();
            count_drops(!check_ || !check_->found_flaw());
            nic_->responder.leave();
        }
    }

    const readout::BoardContext& context_;
    DpdkSettings settings_;
    Counter& link_up_;
    Tally missed_;
    Tally errors_;
    Tally shortages_;
    Tally fragments_;
    /// Empty while a successor waits for the NIC to return.
    std::optional<OpenNic> nic_;
    /// Set once a file has ended.
    std::optional<CaptureCheck> check_;
    std::uint64_t received_ = 0;
    std::uint64_t attachments_ = 0;
    Instant next_look_{};
    Instant last_packet_{};
    Instant deadline_{};
    bool warned_of_rival_ = false;
    bool stopping_ = false;
    std::size_t left_ = 0;
};

std::unique_ptr<readout::Board> open_board(const readout::BoardContext& context) {
    return std::make_unique<DpdkBoard>(context);
}

}  // namespace

extern "C" const DpdkModule weir_module_entry{.open = open_board};

}  // namespace weir::drivers
