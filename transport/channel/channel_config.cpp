#include "transport/channel/channel_config.h"

#include <fmt/core.h>
#include <sys/un.h>

#include <algorithm>

#include "core/allow_list.h"
#include "core/counters.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/text.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::transport {
namespace {

constexpr std::size_t longest_channel_name = 100;
/// ZMTP's limit.
constexpr std::size_t longest_identity = 255;

/// "sndBufSize" gives "snd_buf_size".
std::string snake_case(std::string_view key) {
    std::string snake;
    for (std::size_t i = 0; i < key.size(); ++i) {
        if (i != 0 && key[i] >= 'A' && key[i] <= 'Z' && key[i - 1] >= 'a' && key[i - 1] <= 'z') {
            snake += '_';
        }
        snake += key[i];
    }
    // A time with its own unit reads better without the suffix.
    snake = lower_case(snake);
    return snake == "snd_timeout" || snake == "rcv_timeout" ? snake + "_ms" : snake;
}

/// The keys in snake case. `more` are the keys that may stand here beside a sub-channel's.
Value respelt(const Value& given, std::vector<std::string_view> more, std::string_view where) {
    if (!given.is_map()) {
        given.fail(fmt::format("expected keys with values in {}, but found {}", where, given.describe()));
    }
    for (const Option& option : socket_schema()) {
        more.push_back(option.name);
    }
    Value keys = placed(Value::map(), given.place());
    for (const Value::Entry& entry : given.entries()) {
        const std::string key = snake_case(entry.key);
        if (std::ranges::find(more, key) == more.end()) {
            entry.key_place.fail(
                fmt::format("unknown key {} in {}{}", in_quotes(entry.key), where, suggestion(key, more)));
        }
        if (keys.has(key)) {
            entry.key_place.fail(fmt::format("the key '{}' is given twice in {}", key, where));
        }
        keys.append({key, entry.key_place, entry.value});
    }
    return keys;
}

/// A time with its unit, a bare number of `unit`, or -1 for none.
Timeout read_time(const Value& keys, std::string_view key, std::string_view unit, std::string_view where) {
    const std::string text = lower_case(trimmed(keys[key].as_text()));
    if (text == "-1" || text == "forever") {
        return std::nullopt;
    }
    const bool bare =
        !text.empty() && text.back() >= '0' && text.back() <= '9' && text.find(' ') == text.npos;
    try {
        return placed(bare ? fmt::format("{} {}", text, unit) : text, keys[key].place()).as_duration();
    } catch (const UsageError& error) {
        throw UsageError(fmt::format("{} (key '{}' in {})", error.what(), key, where));
    }
}

/// The enumerator of a choice that the schema has checked.
template <class Enum>
Enum read_choice(const Value& keys, std::string_view key) {
    const auto& choices = std::ranges::find(socket_schema(), key, &Option::name)->choices;
    return static_cast<Enum>(std::ranges::find(choices, keys[key].as_text()) - choices.begin());
}

/// FairMQ's words for a key that is not given.
void erase_placeholders(Value& keys) {
    const auto erase = [&keys](std::string_view key, std::string_view word) {
        if (keys[key].is_scalar() && trimmed(keys[key].as_text()) == word) {
            keys.erase(key);
        }
    };
    erase("transport", "default");
    erase("method", "unspecified");
    erase("address", "unspecified");
    erase("address", "");
}

void read_members(SocketConfig& socket, std::string_view where) {
    const Value& keys = socket.keys;
    socket.type = read_choice<SocketType>(keys, "type");
    socket.transport = read_choice<Transport>(keys, "transport");
    socket.auto_bind = keys["auto_bind"].as_flag();
    socket.port_range_min = static_cast<std::uint16_t>(keys["port_range_min"].as_count());
    socket.port_range_max = static_cast<std::uint16_t>(keys["port_range_max"].as_count());
    socket.snd_buf_size = static_cast<std::uint32_t>(keys["snd_buf_size"].as_count());
    socket.rcv_buf_size = static_cast<std::uint32_t>(keys["rcv_buf_size"].as_count());
    socket.snd_kernel_size = keys["snd_kernel_size"].as_size();
    socket.rcv_kernel_size = keys["rcv_kernel_size"].as_size();
    socket.snd_timeout = read_time(keys, "snd_timeout_ms", "ms", where);
    socket.rcv_timeout = read_time(keys, "rcv_timeout_ms", "ms", where);
    socket.linger = read_time(keys, "linger", "ms", where);
    if (keys.has("when_full")) {
        socket.when_full = read_choice<WhenFull>(keys, "when_full");
    }
    socket.max_message_size = keys["max_message_size"].as_size();
    socket.rate_logging = read_time(keys, "rate_logging", "s", where).value_or(Duration());
    socket.concurrent = keys["concurrent"].as_flag();
    for (const Value& pattern : keys["subscribe"].items()) {
        socket.subscribe.push_back(pattern.as_text());
    }
    socket.history = static_cast<std::uint32_t>(keys["history"].as_count());
    socket.record = keys.has("record") ? keys["record"].as_text() : "";
}

void check_members(const SocketConfig& socket, std::string_view where) {
    const auto refuse_if = [&](bool wrong, std::string_view key, std::string_view why) {
        if (wrong) {
            socket.keys[key].fail(fmt::format("{} (key '{}' in {})", why, key, where));
        }
    };
    using enum SocketType;
    const SocketType type = socket.type;
    refuse_if(socket.port_range_min > socket.port_range_max, "port_range_min",
              fmt::format("the range is empty, as port_range_max is {}", socket.port_range_max));
    for (const std::string_view key : {"snd_buf_size", "rcv_buf_size"}) {
        const std::uint64_t size = socket.keys[key].as_count();
        const bool shared = socket.transport == Transport::shmem;
        refuse_if(shared && size == 0, key, "only the transport zeromq has queues without a limit");
        refuse_if(shared && size > max_queue, key,
                  fmt::format("a queue on shmem holds at most {} messages", max_queue));
    }
    refuse_if(!socket.subscribe.empty() && type != sub, "subscribe", "only a sub socket subscribes");
    refuse_if(socket.history != 0 && type != pub && type != xpub, "history",
              "only a pub or xpub socket keeps a history");
    for (const std::string_view key : {"concurrent", "frames_per_message"}) {
        const bool given = key == "concurrent" ? socket.concurrent : socket.keys.has(key);
        refuse_if(given && !can_send(type), key, fmt::format("a {} socket sends nothing", to_text(type)));
    }
    const bool takes_turns = type == req || type == rep;
    refuse_if(takes_turns && socket.concurrent, "concurrent",
              "requests and replies take turns, so threads cannot share the socket: use dealer or router");
    refuse_if(takes_turns && socket.when_full.value_or(WhenFull::block) != WhenFull::block, "when_full",
              "a request or a reply that is dropped would leave the requester waiting");
    refuse_if(socket.rate_logging > 0s && socket.rate_logging < 10ms, "rate_logging",
              "expected 0, or at least 10 ms");
    refuse_if(type == pair && socket.addresses.size() > 1 &&
                  !std::ranges::all_of(socket.addresses, &ChannelAddress::binds),
              "address", "a pair socket has one peer, so it connects to one address");

    const bool present = socket.has_presence();
    refuse_if(present && socket.transport != Transport::zeromq, "protocol",
              "'protocol: weir' needs 'transport: zeromq'");
    refuse_if(!present && type == mux, "type", "a mux needs 'protocol: weir'");
    for (const std::string_view key :
         {"peer_name", "group", "advert", "send_to", "heartbeat", "failover", "retry_after"}) {
        refuse_if(!present && !socket.keys[key].is_null(), key, "it is only for 'protocol: weir'");
    }
    refuse_if(type != req && !socket.keys["retry_after"].is_null(), "retry_after", "only a req asks again");
    refuse_if(type == mux && socket.when_full, "when_full", "a mux neither waits nor drops");
    zeromq::check_curve(socket);
}

class ChannelReader {
public:
    ChannelReader(const Value& device_keys, std::string device, std::string folder)
        : device_(std::move(device)), folder_(std::move(folder)) {
        Value own = placed(Value::map(), device_keys.place());
        for (const Option& option : channel_device_schema()) {
            own.set(option.name, device_keys[option.name]);
        }
        const std::string where = "device " + in_quotes(device_);
        keys_ = apply_schema(channel_device_schema(), own, where, folder_);
        // Reading the list checks it.
        static_cast<void>(AllowList(keys_["allow_from"]));
        if (keys_.has("init_timeout")) {
            constexpr Duration for_ever(std::int64_t{1} << 62);
            init_timeout_ = read_time(keys_, "init_timeout", "s", where).value_or(for_ever);
        }
        if (keys_.has("channel_pool")) {
            config_.pool_size = keys_["channel_pool"].as_size();
        }
    }

    ChannelsConfig read() {
        const Value& channels = keys_["channels"];
        config_.document = placed(Value::map(), channels.place());
        if (!channels.is_list()) {
            for (const Value::Entry& entry : channels.entries()) {
                add_channel(placed(entry.key, entry.key_place), entry.value);
            }
            return std::move(config_);
        }
        for (Value channel : channels.items()) {
            const Value name = channel["name"];
            if (!name.is_scalar()) {
                channel.fail("each channel in a list needs the key 'name'");
            }
            channel.erase("name");
            add_channel(name, channel);
        }
        return std::move(config_);
    }

private:
    void check_name(const Value& name) const {
        const std::string text = lower_case(name.as_text());
        if (text.empty() || text.size() > longest_channel_name ||
            text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-#[]") != text.npos) {
            name.fail(fmt::format("a channel's name is up to {} letters, digits, '_' and '-', unlike {}",
                                  longest_channel_name, name.describe()));
        }
        if (config_.document.has(name.as_text())) {
            name.fail(
                fmt::format("device {} has two channels called {}", in_quotes(device_), name.describe()));
        }
    }

    void add_channel(const Value& name, const Value& given) {
        check_name(name);
        const std::string where = fmt::format("channel {} of device {}", name.describe(), in_quotes(device_));
        if (given.is_list() && given.items().empty()) {
            given.fail(where + " has no sub-channel");
        }
        Value shared = given.is_list() ? Value::map() : respelt(given, {"sockets", "num_sockets"}, where);
        const Value sockets = given.is_list() ? given : shared["sockets"];
        const Value number = shared["num_sockets"];
        shared.erase("sockets");
        shared.erase("num_sockets");

        const std::size_t listed = sockets.items().size();
        const std::uint64_t asked = number.is_null() ? 0 : number.as_count();
        if (asked != 0 && listed != 0 && asked != listed) {
            number.fail(fmt::format("{} asks for {} sockets, but lists {}", where, asked, listed));
        }
        const std::uint64_t count = std::max<std::uint64_t>({asked, listed, 1});
        if (count > max_sub_channels - config_.sockets.size()) {
            (asked != 0 ? number : name)
                .fail(fmt::format("a device has at most {} sub-channels", max_sub_channels));
        }
        Value& document = config_.document.set(name.as_text(), placed(Value::list(), name.place()));
        for (std::size_t index = 0; index < count; ++index) {
            Value keys = listed == 0 ? shared : respelt(sockets.items()[index], {}, where);
            for (const Value::Entry& entry : shared.entries()) {
                if (!keys.has(entry.key)) {
                    keys.append(entry);
                }
            }
            document.push(config_.sockets.emplace_back(read_socket(name, index, std::move(keys))).keys);
        }
    }

    SocketConfig read_socket(const Value& name, std::size_t index, Value keys) const {
        SocketConfig socket{.channel = name.as_text(), .index = index, .init_timeout = init_timeout_};
        const std::string where = fmt::format("channel '{}' of device {}", socket.name(), in_quotes(device_));
        erase_placeholders(keys);
        if (keys["transport"].is_null()) {
            keys.set("transport",
                     keys_.has("transport") ? keys_["transport"] : placed("shmem", keys.place()));
        }
        socket.keys = apply_schema(socket_schema(), keys, where, folder_);
        socket.allow_from = keys_["allow_from"];
        read_members(socket, where);
        read_addresses(socket, where);
        check_members(socket, where);
        socket.identity = fmt::format("{}.{}.{}", device_, socket.name(), to_text(socket.type));
        if (socket.identity.size() > longest_identity) {
            name.fail(fmt::format("the identity {} is longer than {} bytes: shorten the device's name",
                                  in_quotes(socket.identity), longest_identity));
        }
        return socket;
    }

    Value automatic_address(const Value& keys) const {
        const Value& given = keys_["interface"];
        const ChannelAddress address{.name = given.is_null() ? "127.0.0.1" : given.as_text()};
        return placed(
            address.name.starts_with('[') ? fmt::format("tcp://{}:0", address.name) : address.text(),
            given.is_null() ? keys.place() : given.place());
    }

    void read_addresses(SocketConfig& socket, std::string_view where) const {
        Value& keys = socket.keys;
        const bool has_method = keys.has("method");
        const bool binds = !has_method || keys["method"].as_text() == "bind";
        if (!keys.has("address") && !(has_method && binds)) {
            keys.fail(fmt::format("{} needs the key 'address', unless its 'method' is bind", where));
        }
        const Value given = keys.has("address") ? keys["address"] : automatic_address(keys);
        socket.addresses = parse_addresses(given, binds);
        if (!has_method && !all_are_marked(given)) {
            given.fail(
                fmt::format("{} needs the key 'method', bind or connect, or else @ (bind) or > "
                            "(connect) before each address",
                            where));
        }
        std::string joined;
        for (ChannelAddress& address : socket.addresses) {
            if (address.scheme == ChannelAddress::Scheme::ipc) {
                settle_path(address.name, given, socket.transport);
            }
            const char* mark = has_method && address.binds == binds ? "" : address.binds ? "@" : ">";
            joined += fmt::format("{}{}{}", joined.empty() ? "" : ",", mark, address.text());
        }
        keys.set("address", placed(joined, given.place()));
    }

    static bool all_are_marked(const Value& addresses) {
        for (const Value& item : addresses.items()) {
            const std::string joined = item.as_text();
            for (const std::string_view piece : split(joined, ',')) {
                if (piece.find("://") != piece.npos && piece.find_first_of("@+>") != 0) {
                    return false;
                }
            }
        }
        return true;
    }

    /// A name that starts with `@` is in Linux's abstract namespace, and is no file.
    void settle_path(std::string& path, const Value& given, Transport transport) const {
        if (!path.starts_with('@')) {
            path = absolute_path(path, given.place().is_flag() ? std::string() : folder_);
        }
        constexpr std::size_t longest = sizeof(sockaddr_un::sun_path) - 1;
        if (transport == Transport::zeromq && path.size() > longest) {
            given.fail(fmt::format("the path {} has {} bytes, but that of a socket has at most {}",
                                   in_quotes(path), path.size(), longest));
        }
    }

    std::string device_;
    std::string folder_;
    Value keys_;
    Duration init_timeout_ = SocketConfig().init_timeout;
    ChannelsConfig config_;
};

}  // namespace

bool is_socket_key(std::string_view key) {
    return std::ranges::count(socket_schema(), snake_case(key), &Option::name) != 0;
}

ChannelsConfig read_channels(const Value& device_keys, const std::string& device, const std::string& folder) {
    return ChannelReader(device_keys, device, folder).read();
}

}  // namespace weir::transport
