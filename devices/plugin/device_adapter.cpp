// A plugin as a Service.

#include <fmt/core.h>
#include <weir/device_abi.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <thread>

#include "core/error.h"
#include "core/text.h"
#include "devices/plugin/instance.h"
#include "devices/services/service.h"
#include "transport/channel/cbor.h"
#include "transport/channel/message.h"
#include "transport/channel/subscriptions.h"

namespace weir::devices {
namespace {

// Typed messages on the wire: the CBOR array [type, {fields}].

constexpr ByteCount longest_typed_message = mib;
/// The map of the fields is the first level.
constexpr std::size_t deepest_typed_message = 32;
constexpr std::size_t most_typed_values = 65536;

/// A typed message that has been read.
struct TypedValues {
    /// See weir_value.
    std::vector<weir_value> values;
    /// What they point to.
    std::deque<std::string> texts;
};

using transport::CborItem;
using transport::put_cbor;
using Kind = CborItem::Kind;

constexpr std::string_view not_whole = "is not one whole item of CBOR without tags";
constexpr std::string_view wrong_form = "is not of the form [type, {fields}]";

void require(bool holds, std::string_view fault) {
    if (!holds) {
        throw Error(fmt::format("a typed message {}", fault));
    }
}

void check_limits(ByteCount bytes, std::size_t values, std::size_t depth) {
    static_assert(longest_typed_message == mib && most_typed_values == 65536 && deepest_typed_message == 32);
    require(bytes <= longest_typed_message, "is longer than 1 MiB");
    require(values <= most_typed_values, "has more than 65536 values");
    require(depth <= deepest_typed_message, "nests deeper than 32 levels");
}

std::string_view checked_text(std::string_view text) {
    require(is_utf8(text), "has a name or a text that is not UTF-8");
    return text;
}

std::string_view name_of(const weir_value& value) {
    return checked_text({value.name, value.name_length});
}

static_assert(static_cast<int>(Kind::null) == WEIR_VALUE_NONE &&
                  static_cast<int>(Kind::map) == WEIR_VALUE_RECORD,
              "CborItem lists its kinds in the order of weir_value_kind");

CborItem cbor_item_of(const weir_value& value) {
    require(value.kind <= WEIR_VALUE_RECORD, "has a value of no known kind");
    const auto kind = static_cast<Kind>(value.kind);
    if (kind == Kind::text || kind == Kind::bytes) {
        const std::string_view data(static_cast<const char*>(value.data), value.word);
        return {.kind = kind, .text = kind == Kind::text ? checked_text(data) : data};
    }
    if (kind == Kind::negative) {
        return value.word > INT64_MAX ? CborItem{kind, ~value.word} : CborItem{Kind::count, value.word};
    }
    return {kind, value.word};
}

/// Takes one value, with all that it holds, off the front of `values`, and appends it to `out`.
void write_value(std::span<const weir_value>& values, std::size_t depth, std::string& out) {
    require(!values.empty(), "has fewer values than it says");
    const CborItem item = cbor_item_of(values.front());
    values = values.subspan(1);
    put_cbor(out, item);
    if (item.kind != Kind::list && item.kind != Kind::map) {
        return;
    }
    check_limits(0, 0, depth);
    // A record's fields are sent in the order of their names.
    std::map<std::string_view, std::string> fields;
    for (std::uint64_t i = 0; i < item.number; ++i) {
        const weir_value* member = values.data();
        std::string field;
        write_value(values, depth + 1, item.kind == Kind::list ? out : field);
        require(item.kind == Kind::list || fields.emplace(name_of(*member), std::move(field)).second,
                "repeats a field");
    }
    for (const auto& [name, field] : fields) {
        put_cbor(out, {.kind = Kind::text, .text = name});
        out += field;
    }
}

CborItem take_item(std::string_view& rest) {
    require(!rest.starts_with('\x5f') && !rest.starts_with('\x7f'), "has a string of indefinite length");
    const CborItem item = transport::take_cbor(rest).value_or(CborItem());
    require(item.kind != Kind::other, not_whole);
    return item;
}

weir_value typed_value_of(const CborItem& item, std::string_view name, TypedValues& result) {
    require(item.kind != Kind::end, not_whole);
    weir_value value{static_cast<std::uint64_t>(item.kind), name.data(), name.size(), item.number};
    if (item.kind == Kind::text || item.kind == Kind::bytes) {
        value.word = item.text.size();
        value.data =
            result.texts.emplace_back(item.kind == Kind::text ? checked_text(item.text) : item.text).data();
    } else if (item.kind == Kind::negative) {
        require(item.number <= INT64_MAX, "has an integer below -2^63");
        value.word = ~item.number;
    }
    return value;
}

/// Adds `item` to `result`, and takes its members off the front of `rest`.
void read_value(const CborItem& item, std::string_view name, std::string_view& rest, std::size_t depth,
                TypedValues& result) {
    const std::size_t index = result.values.size();
    result.values.push_back(typed_value_of(item, name, result));
    const bool has_members = item.kind == Kind::list || item.kind == Kind::map;
    check_limits(0, result.values.size(), has_members ? depth : 0);
    std::set<std::string_view> names;
    for (std::uint64_t count = 1; has_members && (item.indefinite || count <= item.number); ++count) {
        CborItem member = take_item(rest);
        if (item.indefinite && member.kind == Kind::end) {
            break;
        }
        std::string_view key = "";
        if (item.kind == Kind::map) {
            require(member.kind == Kind::text, "has a name that is no text");
            key = result.texts.emplace_back(checked_text(member.text));
            require(names.insert(key).second, "repeats a field");
            member = take_item(rest);
        }
        read_value(member, key, rest, depth + 1, result);
        result.values[index].word = count;
    }
}

/// This and decode_typed() throw Error with the cause for what is no typed message, or is beyond a limit.
transport::Part encode_typed(std::span<const weir_value> values) {
    require(!values.empty() && values.front().kind == WEIR_VALUE_RECORD, "must start with a record");
    check_limits(0, values.size(), 0);
    std::string bytes;
    put_cbor(bytes, {Kind::list, 2});
    put_cbor(bytes, {.kind = Kind::text, .text = name_of(values.front())});
    write_value(values, 1, bytes);
    require(values.empty(), "has more values than it says");
    check_limits(bytes.size(), 0, 0);
    return transport::Part::copy_of(bytes);
}

void decode_typed(ByteView bytes, TypedValues& result) {
    result.values.clear();
    result.texts.clear();
    check_limits(bytes.size(), 0, 0);
    std::string_view rest = bytes_text(bytes);
    const auto take = [&rest](Kind kind) {
        const CborItem item = take_item(rest);
        require(item.kind == kind, wrong_form);
        return item;
    };
    const CborItem pair = take(Kind::list);
    require(pair.indefinite || pair.number == 2, wrong_form);
    const std::string_view type = result.texts.emplace_back(checked_text(take(Kind::text).text));
    read_value(take(Kind::map), type, rest, 1, result);
    if (pair.indefinite) {
        take(Kind::end);
    }
    require(rest.empty(), not_whole);
}

// Plugins that are already built rely on these.
constexpr std::size_t first_message_size = 40;
static_assert(sizeof(weir_part) == 32 && sizeof(weir_poll_item) == 8 && sizeof(weir_value) == 40);
static_assert(offsetof(weir_message, bytes) == first_message_size - 8);
static_assert(offsetof(weir_event, text) == 24 && offsetof(weir_channels, decode) == 136);
static_assert(offsetof(weir_host, channels) == 104 && offsetof(weir_plugin, event) == 128);
static_assert(static_cast<int>(transport::SocketEvent::Kind::connect) == WEIR_ON_CONNECT &&
              static_cast<int>(transport::SocketEvent::Kind::congestion) == WEIR_ON_CONGESTION &&
              static_cast<int>(transport::SocketEvent::Kind::advert) == WEIR_ON_ADVERT);

/// A longer wait is for ever, which keeps a deadline far from overflow.
constexpr Duration longest_timeout = 24h * 365 * 10;

thread_local std::string last_failure;

void hold(void* owner, int change) {
    if (change > 0) {
        static_cast<transport::PartOwner*>(owner)->hold();
    } else {
        static_cast<transport::PartOwner*>(owner)->let_go();
    }
}

/// The plugin becomes one more holder.
weir_part hand_out(const transport::Part& part) {
    if (part.owner() == nullptr && part.size() != 0) {
        return hand_out(part.kept());
    }
    if (part.owner() != nullptr) {
        part.owner()->hold();
    }
    return {part.bytes().data(), part.size(), part.owner(), hold};
}

transport::Timeout timeout_of(std::int64_t given, transport::Timeout configured = {}) {
    if (given == WEIR_CONFIGURED) {
        return configured;
    }
    return given < 0 || given > longest_timeout.count() ? transport::Timeout() : Duration(given);
}

int result_of(const transport::Transfer& transfer) {
    switch (transfer.status) {
        case transport::Transfer::Status::done:
            return WEIR_OK;
        case transport::Transfer::Status::timeout:
            return WEIR_NOTHING;
        case transport::Transfer::Status::interrupted:
            return WEIR_INTERRUPTED;
        default:
            last_failure = transfer.cause;
            return WEIR_FAILED;
    }
}

class PluginService final : public Service {
public:
    PluginService(const runtime::DeviceContext& context, ServiceHost& host)
        : host_(host),
          channels_(host.channels()),
          sockets_(channels_.config().sockets),
          counters_(*context.channels) {
        // The plugin calls back from inside `create`.
        plugin_ = std::make_unique<PluginInstance>(PluginInstance::Setting{
            context.options, context.name, context.counters, context.trouble, context.run, {}, &table_});
    }

    void run() override {
        in_run_ = true;
        if (!failure_) {
            plugin_->call(&weir_plugin::run);
        }
        in_run_ = false;
        if (failure_) {
            std::rethrow_exception(failure_);
        }
    }

    void on_event(transport::SocketId socket, const transport::SocketEvent& event) override {
        const weir_event told{sizeof told,
                              static_cast<std::uint32_t>(event.kind),
                              static_cast<std::uint32_t>(socket),
                              event.peer.c_str(),
                              event.text.c_str(),
                              event.group.c_str(),
                              event.advert.data(),
                              event.advert.size(),
                              event.capacity,
                              event.count};
        call_back(&weir_plugin::event, &told);
    }

private:
    static PluginService& of(const weir_channels* table) {
        return *static_cast<PluginService*>(table->context);
    }

    /// A member as a function of the table. An exception must not unwind the plugin's code.
    template <auto member, class... Arguments>
    static int entry(const weir_channels* table, Arguments... arguments) noexcept {
        try {
            return (of(table).*member)(arguments...);
        } catch (const std::exception& error) {
            last_failure = error.what();
            return WEIR_FAILED;
        }
    }

    /// Calls the plugin from inside one of its own calls, which a failure must pass by.
    template <class Function, class Argument>
    void call_back(Function weir_plugin::*function, Argument argument) {
        if (!plugin_ || failure_) {
            return;
        }
        const bool outer = std::exchange(called_back_, true);
        try {
            plugin_->call(function, argument);
        } catch (const Error&) {
            failure_ = std::current_exception();
            host_.finish();
        }
        called_back_ = outer;
    }

    const transport::SocketConfig& config_of(std::uint32_t socket) const {
        if (socket >= sockets_.size()) {
            throw Error(fmt::format("there is no sub-channel with the number {}", socket));
        }
        return sockets_[socket];
    }

    void require_own_thread() const {
        if (std::this_thread::get_id() != thread_) {
            throw Error("another thread may only send, and only on a sub-channel that is 'concurrent'");
        }
    }

    void require_free_to_wait() const {
        require_own_thread();
        if (called_back_) {
            throw Error("a device cannot receive, poll or sleep inside its idle() or event()");
        }
    }

    int finish() {
        require_own_thread();
        host_.finish();
        return WEIR_OK;
    }

    int end_run() {
        require_own_thread();
        host_.end_run();
        return WEIR_OK;
    }

    int running() { return host_.running() ? 1 : 0; }

    int find(const char* channel, std::size_t index, std::uint32_t* socket) {
        *socket = static_cast<std::uint32_t>(channels_.find(channel, index));
        return WEIR_OK;
    }

    static const char* name(const weir_channels* table, std::uint32_t socket, std::size_t* index) {
        const std::vector<transport::SocketConfig>& sockets = of(table).sockets_;
        if (socket >= sockets.size()) {
            return nullptr;
        }
        *index = sockets[socket].index;
        return sockets[socket].channel.c_str();
    }

    int allocate(std::uint32_t socket, std::size_t length, weir_part* part) {
        if (socket == WEIR_NO_SOCKET) {
            *part = hand_out(transport::Part::on_heap(length));
        } else {
            config_of(socket);
            *part = hand_out(channels_.allocate(socket, length));
        }
        return WEIR_OK;
    }

    int send(std::uint32_t socket, const weir_part* parts, std::size_t count, std::int64_t timeout,
             std::size_t* bytes) {
        const transport::SocketConfig& config = config_of(socket);
        if (!config.concurrent) {
            require_own_thread();
        }
        // Taken out, because an event may send while this call waits.
        thread_local transport::Message spare;
        transport::Message message = std::move(spare);
        for (const weir_part& part : std::span(parts, count)) {
            message.parts.emplace_back(ByteView(static_cast<const std::byte*>(part.data), part.length),
                                       static_cast<transport::PartOwner*>(part.owner));
        }
        const transport::Transfer sent = host_.send(socket, message, timeout_of(timeout, config.snd_timeout));
        message.parts.clear();
        spare = std::move(message);
        *bytes = sent.bytes;
        return result_of(sent);
    }

    int receive(const std::uint32_t* sockets, std::size_t count, std::int64_t given, weir_message* result) {
        require_free_to_wait();
        if (result->size < first_message_size) {
            throw Error("a weir_message must have its 'size'");
        }
        const transport::Timeout timeout =
            timeout_of(given, count == 1 ? config_of(*sockets).rcv_timeout : transport::Timeout());
        const transport::Transfer got = receive_or_idle({sockets, count}, timeout);
        if (got) {
            idle_due_ = never;
            handed_.clear();
            for (const transport::Part& part : received_.parts) {
                handed_.push_back(hand_out(part));
            }
            received_.parts.clear();
            *result = {result->size,          static_cast<std::uint32_t>(source_),
                       handed_.data(),        handed_.size(),
                       received_.publication, got.bytes};
        }
        return result_of(got);
    }

    transport::Transfer receive_or_idle(std::span<const std::uint32_t> sockets, transport::Timeout timeout) {
        const Duration period = in_run_ ? plugin_->timer() : 0ns;
        if (period == 0ns && sockets.size() == 1) {
            return receive_once(sockets, timeout);
        }
        Instant time = now();
        const Instant deadline = timeout ? time + *timeout : never;
        for (;;) {
            if (period != 0ns && idle_due_ == never) {
                idle_due_ = time + period;
            }
            const Instant until = std::min(deadline, idle_due_);
            const transport::Transfer got = receive_once(
                sockets, until == never ? transport::Timeout() : std::max<Duration>(until - time, 0ns));
            if (got.status != transport::Transfer::Status::timeout) {
                return got;
            }
            if (now() >= idle_due_) {
                idle_due_ = never;
                call_back(&weir_plugin::idle, wall_time());
            }
            if (time = now(); time >= deadline) {
                return got;
            }
        }
    }

    /// With several sockets it may report a timeout early.
    transport::Transfer receive_once(std::span<const std::uint32_t> sockets, transport::Timeout timeout) {
        open_.clear();
        for (const std::uint32_t socket : sockets) {
            if (!transport::can_receive(config_of(socket).type)) {
                throw Error(fmt::format("{} is a {}, which cannot receive", sockets_[socket].name(),
                                        transport::to_text(sockets_[socket].type)));
            }
            if (!host_.spent(socket)) {
                open_.push_back(socket);
            }
        }
        if (open_.size() == 1) {
            source_ = open_.front();
            return channels_.receive(source_, received_, timeout);
        }
        if (open_.empty() && !host_.running()) {
            return {transport::Transfer::Status::interrupted};
        }
        if (const transport::Transfer got = take_turn()) {
            return got;
        }
        items_.clear();
        for (const transport::SocketId socket : open_) {
            items_.push_back({socket});
        }
        const transport::Transfer::Status status = channels_.poll(items_, timeout);
        return status == transport::Transfer::Status::done ? take_turn() : transport::Transfer{status};
    }

    transport::Transfer take_turn() {
        const auto take = [this](transport::SocketId socket, transport::Message& message) {
            source_ = socket;
            std::swap(received_, message);
        };
        if (channels_.drain(open_, 1, take) == 0) {
            return {transport::Transfer::Status::timeout};
        }
        const bool routed = transport::has_addressed_messages(sockets_[source_].type);
        return {.bytes = received_.bytes() - (routed ? received_.parts.front().size() : 0)};
    }

    int poll(weir_poll_item* items, std::size_t count, std::int64_t timeout) {
        require_free_to_wait();
        items_.clear();
        for (const weir_poll_item& item : std::span(items, count)) {
            config_of(item.socket);
            items_.push_back({item.socket,
                              {.readable = (item.wanted & WEIR_CAN_RECEIVE) != 0 && !host_.spent(item.socket),
                               .writable = (item.wanted & WEIR_CAN_SEND) != 0}});
        }
        const transport::Transfer::Status status = channels_.poll(items_, timeout_of(timeout));
        for (std::size_t i = 0; i < count; ++i) {
            const transport::Socket::Readiness found = items_[i].found;
            items[i].found = (found.readable ? WEIR_CAN_RECEIVE : 0) | (found.writable ? WEIR_CAN_SEND : 0);
        }
        return result_of({status, 0, "the poll failed"});
    }

    int reject(std::uint32_t socket, const char* cause) {
        require_own_thread();
        config_of(socket);
        counters_.sockets[socket].malformed.add();
        on_event(socket, {.kind = transport::SocketEvent::Kind::error, .text = cause});
        return WEIR_OK;
    }

    int subscribe(std::uint32_t socket, const char* pattern, int wanted) {
        require_own_thread();
        config_of(socket);
        if (wanted != 0) {
            channels_.subscribe(socket, pattern);
        } else {
            channels_.unsubscribe(socket, pattern);
        }
        return WEIR_OK;
    }

    int matches(const char* pattern, const char* subject, std::size_t length) {
        return transport::subject_matches(pattern, {subject, length}) ? WEIR_OK : WEIR_NOTHING;
    }

    int encode(const weir_value* values, std::size_t count, weir_part* part) {
        *part = hand_out(encode_typed({values, count}));
        return WEIR_OK;
    }

    int decode(const void* data, std::size_t length, const weir_value** values, std::size_t* count) {
        thread_local TypedValues decoded;
        decode_typed({static_cast<const std::byte*>(data), length}, decoded);
        *values = decoded.values.data();
        *count = decoded.values.size();
        return WEIR_OK;
    }

    ServiceHost& host_;
    transport::Channels& channels_;
    const std::vector<transport::SocketConfig>& sockets_;
    ChannelTable& counters_;
    const std::thread::id thread_ = std::this_thread::get_id();
    const weir_channels table_{
        .size = sizeof(weir_channels),
        .context = this,
        .failure = [](const weir_channels*) { return last_failure.c_str(); },
        .running = entry<&PluginService::running>,
        .finish = entry<&PluginService::finish>,
        .end_run = entry<&PluginService::end_run>,
        .count = [](const weir_channels* table, const char* name) { return of(table).channels_.count(name); },
        .find = entry<&PluginService::find>,
        .name = name,
        .allocate = entry<&PluginService::allocate>,
        .send = entry<&PluginService::send>,
        .receive = entry<&PluginService::receive>,
        .poll = entry<&PluginService::poll>,
        .reject = entry<&PluginService::reject>,
        .subscribe = entry<&PluginService::subscribe>,
        .matches = entry<&PluginService::matches>,
        .encode = entry<&PluginService::encode>,
        .decode = entry<&PluginService::decode>};

    transport::Message received_;
    transport::SocketId source_ = 0;
    std::vector<weir_part> handed_;
    std::vector<transport::SocketId> open_;
    std::vector<transport::Channels::PollItem> items_;
    /// `never` until a receive starts the timer.
    Instant idle_due_ = never;
    bool in_run_ = false;
    bool called_back_ = false;
    /// Of the plugin's `idle` or `event`.
    std::exception_ptr failure_;
    /// Last, as the plugin may use all the rest until it is destroyed.
    std::unique_ptr<PluginInstance> plugin_;
};

}  // namespace

void run_plugin_device(runtime::ProcessContext& process) {
    run_service(process,
                [](const runtime::DeviceContext& context, ServiceHost& host) -> std::unique_ptr<Service> {
                    return std::make_unique<PluginService>(context, host);
                });
}

}  // namespace weir::devices
