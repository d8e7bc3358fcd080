#pragma once

#include <optional>
#include <set>

#include "core/options/options.h"
#include "transport/channel/socket_config.h"

// Every key here is the 40 characters of its Z85 form.
namespace weir::transport::zeromq {

struct KeyPair {
    std::string public_key;
    std::string secret_key;
};

/// Throws Error if libzmq has no CURVE.
KeyPair make_key_pair();
/// A key file as ZeroMQ's own tools write it. Without a secret key, it is the public one.
std::string certificate_text(const KeyPair& keys);

/// The keys in the files that a sub-channel's `curve` names.
struct CurveKeys {
    KeyPair own;
    /// Who may connect to the addresses that bind.
    std::set<std::string> allowed;
    /// By the place in SocketConfig::addresses. Empty for one that binds.
    std::vector<std::string> servers;
};

const Schema& curve_schema();
/// Throws UsageError unless the key `curve` has what the addresses need. It reads no file.
void check_curve(const SocketConfig& config);
/// Returns nothing if the sub-channel has no `curve`. Throws UsageError with the place.
std::optional<CurveKeys> read_curve_keys(const SocketConfig& config);

}  // namespace weir::transport::zeromq
