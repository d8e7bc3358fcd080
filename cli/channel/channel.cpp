#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "cli/channel/messages.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "node/supervisor/signals.h"
#include "transport/channel/channels.h"

namespace weir::cli {
namespace {

constexpr transport::SocketId the_socket = 0;
/// The loop checks for signals after this many messages.
constexpr unsigned burst = 256;
/// The default linger is longer than a device's, because this command usually ends with messages still
/// queued.
constexpr Duration usual_linger = 10s;

std::uint64_t count_or(const Arguments& arguments, std::string_view flag, std::uint64_t fallback) {
    return arguments.has(flag) ? flag_value(flag, *arguments.get(flag)).as_count() : fallback;
}

void refuse_both(const Arguments& arguments, std::string_view one, std::string_view other) {
    if (arguments.has(one) && arguments.has(other)) {
        throw UsageError(fmt::format("{} and {} do not go together", one, other));
    }
}

void print(const std::string& line) {
    std::fwrite(line.data(), 1, line.size(), stdout);
    std::fputc('\n', stdout);
}

int show(const std::string& path, const Arguments& arguments) {
    transport::MessageFileReader reader(path);
    const std::uint64_t most = count_or(arguments, "--count", UINT64_MAX);
    transport::RecordedMessage record;
    WallTime first = 0;
    for (std::uint64_t shown = 0; shown < most && std::ferror(stdout) == 0 && reader.next(record); ++shown) {
        first = shown == 0 ? record.time : first;
        print(arguments.has("--json") ? message_json(record)
                                      : fmt::format("{:.6f} {} {}", to_seconds(Duration(record.time - first)),
                                                    record.sent ? "tx" : "rx", message_text(record.message)));
    }
    flush_output();
    if (reader.cut()) {
        throw Error(path + ": it ends inside a message");
    }
    return 0;
}

transport::ChannelsConfig config_of(const Arguments& arguments) {
    Value keys = placed(Value::map(), flag_value("weir channel", "").place());
    const auto set = [&](std::string_view key, std::string_view flag, const std::string& text) {
        keys.set(key, flag_value(flag, text));
    };
    set("type", "TYPE", *arguments.get("TYPE"));
    set("address", "ADDRESS", *arguments.get("ADDRESS"));
    set("method", "ADDRESS", arguments.has("--bind") ? "bind" : "connect");
    set("transport", "--transport", arguments.get("--transport").value_or("zeromq"));
    if (const std::optional<std::string> path = arguments.get("--record")) {
        set("record", "--record", *path);
    }
    for (const std::string& pattern : arguments.all("--subscribe")) {
        Value* patterns = keys.find("subscribe");
        (patterns != nullptr ? *patterns : keys.set("subscribe", Value::list()))
            .push(flag_value("--subscribe", pattern));
    }
    for (const std::string& setting : arguments.all("--set")) {
        const std::size_t equals = setting.find('=');
        if (equals == std::string::npos) {
            throw UsageError(fmt::format("--set: expected KEY=VALUE, not {}", in_quotes(setting)));
        }
        Value value = parse_flag_value(setting.substr(equals + 1), "--set");
        keys.erase(setting.substr(0, equals));
        keys.append({setting.substr(0, equals), value.place(), value});
    }
    Value device;
    device.set("channels", Value::map()).set("channel", keys);
    add_allowed_hosts(device, arguments);
    // A router tells its peers apart by their names.
    const std::string name = arguments.get("--id").value_or(fmt::format("weir-{}", ::getpid()));
    transport::ChannelsConfig config = transport::read_channels(device, name, "");
    if (config.sockets.size() != 1) {
        throw UsageError("--set: `weir channel` has one socket");
    }
    if (!keys.has("linger")) {
        config.sockets[the_socket].linger = usual_linger;
    }
    return config;
}

/// Moves messages between one socket and the user.
class Conversation {
public:
    Conversation(const Arguments& arguments, transport::ChannelsConfig config, ChannelTable& table)
        : type_(config.sockets[the_socket].type),
          json_(arguments.has("--json")),
          echo_(arguments.has("--echo")),
          scripted_(arguments.has("--send") || arguments.has("--play")),
          most_(count_or(arguments, "--count", UINT64_MAX)),
          peers_wanted_(count_or(arguments, "--wait-for-peers", 0)),
          hides_xpub_(type_ == transport::SocketType::pub && peers_wanted_ != 0 &&
                      config.sockets[the_socket].history == 0),
          end_(end_of(arguments)),
          counters_(table.sockets[the_socket]),
          source_(source_of(arguments, config.sockets[the_socket], waiter_)),
          stop_(waiter_.watch(signals_.fd(), [this] { stopped_ = stopped_ || signals_.take_stops() != 0; })),
          channels_(hides_xpub_ ? as_xpub(std::move(config)) : std::move(config),
                    {.waiter = waiter_, .table = table, .on_event = tell}) {}

    /// A signal during the linger that follows ends the process.
    ~Conversation() {
        sigset_t none;
        ::sigemptyset(&none);
        signals_.take_stops();
        ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    }

    /// Returns the exit status.
    int run() {
        bool connected = channels_.connect();
        log_info("{} on {}", to_text(type_), counters_.address.get());
        // Once the message file has failed, further messages are better left with their sender.
        while (!stopped_ && counters_.unrecorded.get() == 0) {
            connected = connected || channels_.connect();
            channels_.service(now());
            unsigned moved = 0;
            while (moved < burst && step()) {
                ++moved;
            }
            if (!flush_output() || (finished() && (is_plain_ || channels_.flushed()))) {
                return 0;
            }
            if (now() >= end_) {
                channels_.give_up();
                return time_out();
            }
            waiter_.wait(moved == burst ? now() : std::min(end_, prepare_to_sleep()));
        }
        return 0;
    }

private:
    static Instant end_of(const Arguments& arguments) {
        const std::string text = arguments.get("--timeout").value_or("87600 h");
        return now() + std::min<Duration>(flag_value("--timeout", text).as_duration(), 87600h);
    }

    static transport::ChannelsConfig as_xpub(transport::ChannelsConfig config) {
        config.sockets[the_socket].type = transport::SocketType::xpub;
        return config;
    }

    static void tell(transport::SocketId /*socket*/, const transport::SocketEvent& event) {
        using enum transport::SocketEvent::Kind;
        const auto line = [&event](std::string_view what) {
            const std::string text = fmt::format("{}{}{}", event.peer, event.peer.empty() ? "" : ": ", what);
            return message_text({.parts = {transport::Part(text_bytes(text))}});
        };
        if (event.kind == error) {
            log_warning("{}", line(event.text));
        } else if (event.kind == silent) {
            log_warning("{}", line("fell silent"));
        } else if (event.kind == missed) {
            log_warning("{}", line(fmt::format("missed {} of its messages",
                                               event.count == 0 ? "some" : std::to_string(event.count))));
        } else if (event.capacity != 0 && event.kind != congestion) {
            const std::string shown = event.advert.empty() ? "" : ", with the advert " + event.advert;
            log_info("{}", line(event.kind == disconnect ? "left" : "is there" + shown));
        }
    }

    std::uint64_t sent() const { return counters_.messages_tx.get(); }
    std::uint64_t received() const { return counters_.messages_rx.get(); }

    bool may_send() const {
        switch (type_) {
            case transport::SocketType::req:
                return peers_wanted_ == 0 && sent() == received() && sent() < most_;
            case transport::SocketType::rep:
                return peers_wanted_ == 0 && sent() < received();
            default:
                return peers_wanted_ == 0 && (transport::can_receive(type_) || sent() < most_);
        }
    }

    bool may_receive() const {
        if (!transport::can_receive(type_) || received() >= most_ || (echo_ && next_)) {
            return false;
        }
        return type_ == transport::SocketType::req
                   ? sent() > received()
                   : type_ != transport::SocketType::rep || sent() == received();
    }

    bool finished() const {
        const bool all_sent = !next_ && source_->ended();
        if (!transport::can_receive(type_)) {
            return all_sent || sent() >= most_;
        }
        if (type_ == transport::SocketType::req) {
            return received() >= most_ || (all_sent && sent() == received());
        }
        if (type_ == transport::SocketType::rep) {
            return (all_sent && !echo_ && received() != 0) || sent() >= most_;
        }
        return received() >= most_ && (all_sent || (!scripted_ && !next_));
    }

    /// A subscriber counts only once it has subscribed, since it misses what is published before.
    std::uint64_t peers() const {
        const std::uint64_t connected = counters_.peers.get();
        return hides_xpub_ || type_ == transport::SocketType::xpub ? std::min(connected, received())
                                                                   : connected;
    }

    /// Returns whether a message moved.
    bool step() {
        peers_wanted_ = peers() >= peers_wanted_ ? 0 : peers_wanted_;
        const bool sent_one = send();
        return receive() || sent_one;
    }

    bool send() {
        // A recording's pace starts when the peers are there.
        if (!next_ && peers_wanted_ == 0) {
            next_ = source_->next();
        }
        if (!next_ || !may_send()) {
            return false;
        }
        const transport::Transfer result = channels_.send(the_socket, *next_, 0s);
        if (result.status == transport::Transfer::Status::error) {
            throw Error(fmt::format("cannot send message {}: {}", sent() + 1, result.cause));
        }
        if (result) {
            next_.reset();
        }
        return static_cast<bool>(result);
    }

    bool receive() {
        transport::RecordedMessage record;
        if (hides_xpub_) {
            return static_cast<bool>(channels_.receive(the_socket, record.message, 0s));
        }
        if (!may_receive() || !channels_.receive(the_socket, record.message, 0s)) {
            return false;
        }
        record.time = wall_time();
        print(json_ ? message_json(record) : message_text(record.message));
        // The next receive acknowledges this message, so it must have left the process by then.
        if (acknowledges_ && !flush_output()) {
            stopped_ = true;
            return false;
        }
        if (echo_) {
            next_ = std::move(record.message);
        }
        return true;
    }

    Instant prepare_to_sleep() {
        const transport::Channels::PollItem item{
            .socket = the_socket,
            .wanted = {.readable = hides_xpub_ || may_receive(), .writable = next_ && may_send()}};
        Instant until = channels_.prepare_to_sleep({&item, 1});
        if (!next_ && peers_wanted_ == 0) {
            until = std::min(until, source_->due());
        }
        // No descriptor tells that the count of peers is reached, or that all is flushed.
        return peers_wanted_ != 0 || finished() ? std::min(until, now() + 5ms) : until;
    }

    int time_out() const {
        const bool listens =
            transport::can_receive(type_) && type_ != transport::SocketType::req && most_ == UINT64_MAX;
        if (listens && !next_ && peers_wanted_ == 0 && (!scripted_ || source_->ended())) {
            return 0;
        }
        log_error("the time ran out, with {} peers", counters_.peers.get());
        return 1;
    }

    transport::SocketType type_;
    bool json_;
    bool echo_;
    /// Whether the messages come from --send or --play, which end. Standard input may never end.
    bool scripted_;
    std::uint64_t most_;
    std::uint64_t peers_wanted_;
    /// Whether a pub is opened as an xpub, so that --wait-for-peers can count its subscriptions.
    bool hides_xpub_;
    Instant end_;
    const ChannelCounters& counters_;
    bool stopped_ = false;

    Waiter waiter_;
    std::unique_ptr<MessageSource> source_;
    node::Signals signals_;
    Waiter::Watch stop_;
    transport::Channels channels_;
    std::optional<transport::Message> next_;
    /// libzmq does not signal that its queue is empty, so a plain socket is flushed by its linger.
    bool is_plain_ = channels_.config().sockets[the_socket].transport == transport::Transport::zeromq &&
                     !channels_.config().sockets[the_socket].has_presence();
    bool acknowledges_ =
        type_ == transport::SocketType::pull && channels_.config().sockets[the_socket].has_presence();
};

void log_totals(const ChannelCounters& counters) {
    log_info("sent: {} messages, {} bytes; received: {} messages, {} bytes", counters.messages_tx.get(),
             counters.bytes_tx.get(), counters.messages_rx.get(), counters.bytes_rx.get());
    log_info("dropped: queue_full {}, peer_gone {}, malformed {}, oversized {}; peers refused: {}",
             counters.queue_full.get(), counters.peer_gone.get(), counters.malformed.get(),
             counters.oversized.get(), counters.refused.get());
}

int channel(const Arguments& arguments) {
    set_log_name("channel");
    refuse_both(arguments, "--show", "TYPE");
    refuse_both(arguments, "--bind", "--connect");
    refuse_both(arguments, "--send", "--play");
    refuse_both(arguments, "--echo", "--send");
    refuse_both(arguments, "--echo", "--play");
    if (count_or(arguments, "--count", 1) == 0) {
        throw UsageError("--count: it must be 1 or more");
    }
    if (const std::optional<std::string> path = arguments.get("--show")) {
        return show(*path, arguments);
    }
    if (!arguments.has("ADDRESS")) {
        throw UsageError("weir channel: give TYPE and ADDRESS, or --show FILE (see 'weir channel --help')");
    }
    const auto table = std::make_unique<ChannelTable>();
    const transport::ChannelsConfig config = config_of(arguments);
    const int status = Conversation(arguments, config, *table).run();
    log_totals(table->sockets[the_socket]);
    if (const std::uint64_t unrecorded = table->sockets[the_socket].unrecorded.get(); unrecorded != 0) {
        throw Error(fmt::format("the message file lacks the last {} messages", unrecorded));
    }
    const transport::SocketConfig& socket = config.sockets[the_socket];
    if (const std::uint64_t gone = table->sockets[the_socket].peer_gone.get();
        gone != 0 && socket.type == transport::SocketType::push &&
        socket.when_full.value_or(WhenFull::block) == WhenFull::block) {
        throw Error(fmt::format("{} messages did not reach a peer", gone));
    }
    return status;
}

}  // namespace

Command channel_command() {
    return {
        .name = "channel",
        .summary = "Send and receive messages on one socket, or print a message file",
        .parameters =
            {{.names = "TYPE",
              .help = "push, pull, pub, sub, req, rep, pair, dealer, router, xpub, xsub or mux",
              .choices = "push pull pub sub req rep pair dealer router xpub xsub mux"},
             {"ADDRESS", "tcp://, ipc:// or several with commas; @ before one binds it, and > connects it"},
             {"--bind", "Bind the addresses"},
             {"--connect", "Connect to the addresses (the default)"},
             {.names = "--transport",
              .help = "zeromq (the default) or shmem",
              .value = "NAME",
              .choices = "zeromq shmem"},
             allow_from_parameter(),
             {"--id", "The device's name in the socket's identity (weir-PID)", "NAME"},
             repeated("--set", "Any key of a sub-channel; may be repeated", "KEY=VALUE"),
             repeated("--subscribe", "For sub: a subject or a prefix (everything); may be repeated",
                      "PATTERN"),
             repeated("--send", "Send this, and not the lines of standard input; may be repeated", "TEXT"),
             {"-e,--escaped",
              R"(In what is sent, | separates parts and \xNN is a byte, as in what is printed)"},
             {"--play", "Send the messages of a message file, at their recorded pace", "FILE"},
             {"--at-once", "Play without pauses"},
             {"--direction", "Play those that were sent or received (the way of the file's first)", "tx|rx"},
             {"--echo", "Send each message back"},
             {"--wait-for-peers",
              "Send nothing until this many peers are there and, for a pub, have subscribed", "N"},
             {"--count", "Stop after receiving this many messages; for push and pub, after sending", "N"},
             {"--timeout", "Stop after this long, and fail if that leaves work undone", "TIME"},
             {"--json", "Print one JSON object a line"},
             {"--record", "Write all that is sent and received to a message file", "FILE"},
             {"--show", "Print a message file", "FILE"}},
        .run = channel,
        .footer =
            "Examples:\n"
            "  weir channel pull @tcp://127.0.0.1:5555\n"
            "  seq 10 | weir channel push tcp://127.0.0.1:5555\n"
            "  weir channel sub tcp://127.0.0.1:5556 --subscribe '/lab1/*/temperature' --record slow.cbor\n"
            "  weir channel req tcp://127.0.0.1:5557 -e --send 'get|\\x00\\x10' --timeout 2s\n"
            "  weir channel --show slow.cbor"};
}

}  // namespace weir::cli
