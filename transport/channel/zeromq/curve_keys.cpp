#include "transport/channel/zeromq/curve_keys.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"

namespace weir::transport::zeromq {
namespace {

constexpr std::size_t key_length = 40;
using KeyText = std::array<char, key_length + 1>;

bool is_key(std::string_view text) {
    std::array<std::uint8_t, 32> bytes{};
    return text.size() == key_length && text.find('\0') == std::string_view::npos &&
           zmq_z85_decode(bytes.data(), std::string(text).c_str()) != nullptr;
}

/// Without the byte order mark and the zero bytes of a file that an editor saved as UTF-16.
std::string read_ascii(const std::string& path, const Value& blamed) {
    std::string text(64 * kib, '\0');
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : -1;
    if (size < 0) {
        blamed.fail(fmt::format("cannot read the key file {}: {}", path, errno_text()));
    }
    text.resize(static_cast<std::size_t>(size));
    std::erase_if(text, [](char c) { return static_cast<signed char>(c) <= 0; });
    std::ranges::replace(text, '\r', '\n');
    return text;
}

KeyPair read_certificate(const std::string& path, const Value& blamed) {
    const std::string text = read_ascii(path, blamed);
    KeyPair keys;
    for (const std::string_view line : split(text, '\n')) {
        std::string_view value = trimmed(line.substr(line.find('=') + 1));
        if (value.size() == key_length + 2 && (value[0] == '"' || value[0] == '\'')) {
            value = value.substr(1, key_length);
        }
        if (is_key(line)) {
            keys.public_key = line;
        } else if (line.starts_with("public-key") && is_key(value)) {
            keys.public_key = value;
        } else if (line.starts_with("secret-key") && is_key(value)) {
            keys.secret_key = value;
        }
    }
    if (keys.public_key.empty()) {
        blamed.fail(fmt::format("{} holds no CURVE key: `weir keygen` makes such files", path));
    }
    return keys;
}

KeyPair read_own(const Value& file) {
    KeyPair keys = read_certificate(file.as_text(), file);
    if (keys.secret_key.empty()) {
        file.fail(
            fmt::format("{} has only a public key: give the file that ends in .key_secret", file.as_text()));
    }
    KeyText derived{};
    if (zmq_curve_public(derived.data(), keys.secret_key.c_str()) != 0 || keys.public_key != derived.data()) {
        file.fail(fmt::format("the two keys in {} are no pair", file.as_text()));
    }
    return keys;
}

void add_allowed(const Value& entry, std::set<std::string>& allowed) {
    std::error_code no_folder;
    const std::filesystem::directory_iterator folder(entry.as_text(), no_folder);
    if (no_folder) {
        allowed.insert(read_certificate(entry.as_text(), entry).public_key);
    }
    for (const std::filesystem::directory_entry& file : folder) {
        if (file.path().extension() == ".key" && !file.path().filename().string().starts_with('.')) {
            allowed.insert(read_certificate(file.path(), entry).public_key);
        }
    }
}

}  // namespace

KeyPair make_key_pair() {
    KeyText public_key{};
    KeyText secret_key{};
    if (zmq_curve_keypair(public_key.data(), secret_key.data()) != 0) {
        throw Error("this libzmq was built without CURVE");
    }
    return {public_key.data(), secret_key.data()};
}

std::string certificate_text(const KeyPair& keys) {
    const bool secret = !keys.secret_key.empty();
    return fmt::format("#   {}\n\nmetadata\ncurve\n    public-key = \"{}\"\n{}",
                       secret ? "A secret CURVE key. It stays on its node, readable only by weir's user."
                              : "A public CURVE key. Copy it to the nodes that this one talks to.",
                       keys.public_key,
                       secret ? fmt::format("    secret-key = \"{}\"\n", keys.secret_key) : "");
}

const Schema& curve_schema() {
    static const Schema schema = {
        {.name = "key", .kind = OptionKind::path, .help = "This end's `.key_secret` file.", .required = true},
        {.name = "allow",
         .kind = OptionKind::path,
         .help = "Where it binds: the `.key` files of those who may connect, or folders of them.",
         .many = true},
        {.name = "server",
         .kind = OptionKind::path,
         .help = "Where it connects: the `.key` file of the other end, or one for each such address.",
         .many = true},
    };
    return schema;
}

void check_curve(const SocketConfig& config) {
    const Value& curve = config.keys["curve"];
    if (curve.is_null()) {
        return;
    }
    if (config.transport != Transport::zeromq) {
        curve.fail("'curve' is only for the transport zeromq");
    }
    if (!config.has_presence() && (config.type == SocketType::pub || config.type == SocketType::xpub)) {
        curve.fail("a publisher can be encrypted only with 'protocol: weir'");
    }
    const auto binding =
        static_cast<std::size_t>(std::ranges::count_if(config.addresses, &ChannelAddress::binds));
    const std::size_t connecting = config.addresses.size() - binding;
    const std::size_t servers = curve["server"].items().size();
    if (binding != 0 && curve["allow"].items().empty()) {
        curve.fail("'curve' on an address that binds needs 'allow': the keys of those who may connect");
    }
    if (connecting == 1 && servers != 1) {
        curve.fail(servers == 0 ? "'curve' needs 'server': the other end's key"
                                : "'curve' takes one 'server' for one address");
    }
    if (connecting != 0 && servers != 1 && servers != connecting) {
        curve.fail(
            fmt::format("'curve' needs 'server': the other end's key, or one for each of the {} "
                        "addresses that connect",
                        connecting));
    }
}

std::optional<CurveKeys> read_curve_keys(const SocketConfig& config) {
    const Value& curve = config.keys["curve"];
    if (curve.is_null()) {
        return std::nullopt;
    }
    CurveKeys keys{.own = read_own(curve["key"])};
    for (const Value& entry : curve["allow"].items()) {
        add_allowed(entry, keys.allowed);
    }
    const std::span<const Value> servers = curve["server"].items();
    std::size_t next = 0;
    for (const ChannelAddress& address : config.addresses) {
        if (address.binds && keys.allowed.empty()) {
            curve["allow"].fail("'allow' leads to no .key file, so nobody could connect");
        }
        std::string& key = keys.servers.emplace_back();
        if (!address.binds) {
            const Value& file = servers[next++ % servers.size()];
            key = read_certificate(file.as_text(), file).public_key;
        }
    }
    return keys;
}

}  // namespace weir::transport::zeromq
