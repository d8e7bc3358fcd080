#include "cli/remote/nodes.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "cli/flags.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "monitoring/http_server.h"
#include "node/control/control_socket.h"
#include "transport/channel/channel_config.h"

namespace weir::cli {
namespace {

constexpr Duration moment = 200ms;
/// After this long a node is shown as silent, though its answer may still come.
constexpr Duration overdue = 3s;

/// The default sockets of all users' nodes in this network namespace.
std::set<std::string> listening_here() {
    std::set<std::string> found;
    std::ifstream table("/proc/net/unix");
    for (std::string line; std::getline(table, line);) {
        if (const std::size_t start = line.find(" @weir/"); start != std::string::npos) {
            found.insert(line.substr(start + 1));
        }
    }
    return found;
}

/// "@weir/UID/NAME" gives "NAME".
std::string name_in(const std::string& socket) {
    return socket.substr(socket.find('/', socket.find('/') + 1) + 1);
}

/// This user's node of that name, or else another's, such as the service's.
std::string socket_of(const std::string& name) {
    std::string own = node::default_control_address(name);
    const std::set<std::string> all = listening_here();
    for (const std::string& socket : all) {
        if (!all.contains(own) && name_in(socket) == name_in(own)) {
            return socket;
        }
    }
    return own;
}

/// A hint for the user who named a node that does not run on this host.
std::string advice_on(const std::string& name) {
    if (name.find(':') != std::string::npos) {
        return "For a node on another host, write tcp://HOST:PORT or http://HOST:PORT";
    }
    if (name.find_first_of(" ,") != std::string::npos) {
        return "In a file, each node has a line of its own that starts with '- '";
    }
    std::string names;
    for (const std::string& socket : listening_here()) {
        names += (names.empty() ? "" : ", ") + in_quotes(name_in(socket));
    }
    return names.empty() ? "None runs on this host" : "These run on this host: " + names;
}

NodeAddress address_of(const Value& node, const Value& key, const Value& server) {
    NodeAddress address{node.as_text()};
    if (address.label.starts_with("http://")) {
        address.url = address.label;
    } else if (address.label.find("://") == std::string::npos) {
        address.socket = socket_of(address.label);
    } else if (key.is_null() || server.is_null()) {
        node.fail(fmt::format("{} needs a 'key', our .key_secret file, and a 'server', the node's .key file",
                              node.describe()));
    } else {
        address.remote = {.addresses = transport::parse_addresses(node, false)};
        Value& curve = address.remote->keys.set("curve", Value::map());
        curve.set("key", key);
        curve.set("server", server);
    }
    return address;
}

void add_listed(const std::string& path, std::vector<NodeAddress>& nodes) {
    const Option key{.name = "key", .kind = OptionKind::path};
    const Option server{.name = "server", .kind = OptionKind::path};
    const std::string folder = std::filesystem::path(absolute_path(path, "")).parent_path();
    Value file = load_yaml(path);
    if (!file.is_map()) {
        Value nodes_alone = placed(Value::map(), file.place());
        nodes_alone.set("nodes", std::move(file));
        file = std::move(nodes_alone);
    }
    file = apply_schema({key, server, {.name = "nodes", .kind = OptionKind::any, .required = true}}, file,
                        "the list of nodes", folder);
    for (const Value& item : file["nodes"].items()) {
        if (!item.is_map()) {
            nodes.push_back(address_of(item, file["key"], file["server"]));
            continue;
        }
        const Value keys = apply_schema(
            {{.name = "node"}, {.name = "socket", .kind = OptionKind::path}, server}, item, "a node", folder);
        if (keys.has("node") == keys.has("socket")) {
            item.fail("a node needs either 'node' or 'socket'");
        }
        nodes.push_back(keys.has("socket") ? NodeAddress{keys["socket"].as_text(), keys["socket"].as_text()}
                                           : address_of(keys["node"], file["key"],
                                                        (keys.has("server") ? keys : file)["server"]));
    }
    if (nodes.empty()) {
        file["nodes"].fail("the list names no node");
    }
}

}  // namespace

Value NodeAddress::ask(const Value& request) const {
    if (socket != label && !socket.empty() && !listening_here().contains(socket)) {
        throw Error(fmt::format("no running node is named {}. {}", in_quotes(label), advice_on(label)));
    }
    if (url.empty()) {
        return node::converse(request, [this](const std::string& text) {
            return remote ? node::exchange_remotely(*remote, text) : node::exchange_locally(socket, text);
        });
    }
    if (request["action"].as_text() != "status") {
        throw UsageError("HTTP is read-only, and gives only the status");
    }
    return monitoring::fetch_report(url);
}

Value request_to(std::string_view action) {
    return map_of({{"action", action}});
}

std::vector<Parameter> node_parameters() {
    return {
        repeated("--node",
                 "A node's name, tcp://HOST:PORT of its control.listen, or http://HOST:PORT for its status "
                 "alone; may be repeated",
                 "NODE"),
        repeated("--socket", "A node's control.socket; may be repeated", "PATH"),
        {"--nodes", "A YAML list of nodes", "FILE"},
        {"--key", "For tcp://: our .key_secret file", "FILE"},
        {"--server", "For tcp://: the node's .key file", "FILE"}};
}

bool names_nodes(const Arguments& arguments) {
    return arguments.has("--node") || arguments.has("--socket") || arguments.has("--nodes");
}

std::vector<NodeAddress> find_nodes(const Arguments& arguments) {
    std::vector<NodeAddress> nodes;
    for (const std::string& given : arguments.all("--node")) {
        // A name may itself hold a comma.
        const bool is_one = listening_here().contains(socket_of(given));
        for (const std::string_view node :
             is_one ? std::vector<std::string_view>{given} : split(given, ',')) {
            nodes.push_back(address_of(flag_value("--node", node), flag_or(arguments, "--key"),
                                       flag_or(arguments, "--server")));
        }
    }
    for (const std::string& path : arguments.all("--socket")) {
        nodes.push_back({path, path});
    }
    if (const std::optional<std::string> path = arguments.get("--nodes")) {
        add_listed(*path, nodes);
    }
    if (!names_nodes(arguments)) {
        for (const std::string& socket : listening_here()) {
            nodes.push_back({name_in(socket), socket});
        }
    }
    std::set<std::string> seen;
    std::erase_if(nodes, [&seen](const NodeAddress& node) {
        return !seen.insert(node.socket.empty() ? node.label : node.socket).second;
    });
    if (nodes.empty()) {
        throw Error("no running node is found on this host. Name one with --node, --socket or --nodes");
    }
    return nodes;
}

StatusPoller::StatusPoller(const std::vector<NodeAddress>& addresses) : questions_(addresses.size()) {
    for (const NodeAddress& address : addresses) {
        nodes_.push_back({address});
    }
}

std::span<const StatusPoller::Node> StatusPoller::poll(bool patient) {
    for (std::size_t at = 0; at < nodes_.size(); ++at) {
        if (!questions_[at].answer.valid()) {
            std::packaged_task<Value()> ask(
                [address = nodes_[at].address] { return address.ask(request_to("status")); });
            questions_[at] = {ask.get_future(), now()};
            std::thread(std::move(ask)).detach();
        }
    }
    for (std::size_t at = 0; at < nodes_.size(); ++at) {
        auto& [answer, asked] = questions_[at];
        Node& node = nodes_[at];
        try {
            if (patient || answer.wait_for(asked + moment - now()) == std::future_status::ready) {
                node.report = answer.get();
                node.error.clear();
            } else if (now() - asked > overdue) {
                throw Error("it does not answer");
            }
        } catch (const Error& error) {
            node.report = {};
            node.error = error.what();
        }
    }
    return nodes_;
}

}  // namespace weir::cli
