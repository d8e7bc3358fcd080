#include "monitoring/http_server.h"

#include <httplib.h>

#include <list>

#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "monitoring/routes.h"

namespace weir {
namespace {

/// Each has a thread. One more cuts the oldest off, so clients that stall keep nobody away.
constexpr std::size_t most_clients = 64;
constexpr int backlog = 128;
/// How long a client may hold its thread without sending or taking a byte.
constexpr time_t patience_seconds = 2;
/// How long the kernel keeps a connection that has sent nothing away from us.
constexpr int silence_seconds = 60;

std::string address_text(const std::string& host, int port) {
    const bool ipv6 = host.find(':') != std::string::npos;
    return ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

/// httplib's protocol without its accept loop, which leaks connections into the programs that we start, polls
/// idle ones, and waits for them at shutdown.
class Protocol : private httplib::Server {
public:
    explicit Protocol(std::function<NodeStatus()> read_status) : read_status_(std::move(read_status)) {
        // The default is SO_REUSEPORT, with which two nodes would share a port and each get half the scrapes.
        set_socket_options([](int socket) {
            const int yes = 1;
            ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
            ::setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silence_seconds, sizeof silence_seconds);
        });
        set_tcp_nodelay(true);
        set_default_headers({{"X-Content-Type-Options", "nosniff"},
                             {"Cache-Control", "no-store"},
                             {"Content-Security-Policy", "default-src 'self'; img-src data:"}});
        set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
            respond(request, response);
            return HandlerResponse::Handled;
        });
    }

    /// Returns the port, or -1 with errno set if the host has an address.
    int open(const std::string& host, int port, Fd& listener) {
        errno = 0;
        const int bound = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
        if (bound >= 0) {
            listener.reset(svr_sock_);
            ::listen(listener.get(), backlog);
        }
        return bound;
    }

    /// Answers one request.
    void serve(int socket) {
        httplib::detail::process_client_socket(
            socket, patience_seconds, 0, patience_seconds, 0, [this](httplib::Stream& stream) {
                bool closed = false;
                return process_request(stream, true, closed, [](httplib::Request& request) {
                    // Compressing would take a core from the data. A part of a live page means nothing.
                    request.headers.erase("Accept-Encoding");
                    request.ranges.clear();
                });
            });
    }

private:
    void respond(const httplib::Request& request, httplib::Response& response) const {
        HttpAnswer answer{405, "this server is read-only\n"};
        if (request.method == "GET" || request.method == "HEAD") {
            try {
                answer = answer_route(request.path, read_status_);
            } catch (const std::exception& error) {
                answer = {500, std::string(error.what()) + '\n'};
            }
        } else {
            response.set_header("Allow", "GET, HEAD");
        }
        response.status = answer.code;
        response.set_content(answer.body, answer.content_type);
    }

    std::function<NodeStatus()> read_status_;
};

/// httplib ignores SIGPIPE for the whole process, which the programs that we start would inherit.
std::unique_ptr<Protocol> make_protocol(std::function<NodeStatus()> read_status) {
    struct sigaction before {};
    ::sigaction(SIGPIPE, nullptr, &before);
    auto protocol = std::make_unique<Protocol>(std::move(read_status));
    ::sigaction(SIGPIPE, &before, nullptr);
    return protocol;
}

/// Threads that start while one exists take no signals: those are the main thread's.
class BlockedSignals {
public:
    BlockedSignals() {
        sigset_t all;
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace

struct HttpServer::State {
    std::unique_ptr<Protocol> protocol;
    Fd listener;
    std::string url;
    /// Last, so that it stops before the rest goes.
    std::jthread acceptor;

    void accept_all(const std::stop_token& stop) const;
    void serve(const Fd& client, const std::stop_token& stop) const;
};

void HttpServer::State::accept_all(const std::stop_token& stop) const {
    struct Client {
        std::atomic<bool> done{false};
        std::jthread thread;
    };
    std::list<Client> clients;
    // Shutting a socket down ends the call that waits on it.
    const std::stop_callback stop_accepting(stop, [&] { ::shutdown(listener.get(), SHUT_RDWR); });
    while (!stop.stop_requested()) {
        Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!socket) {
            // Out of descriptors, perhaps, which trying again at once would not mend.
            std::this_thread::sleep_for(stop.stop_requested() ? 0ms : 10ms);
            continue;
        }
        clients.remove_if([](const Client& client) { return client.done.load(); });
        if (clients.size() == most_clients) {
            clients.pop_front();
        }
        Client& client = clients.emplace_back();
        try {
            client.thread =
                std::jthread([this, &client, own = std::move(socket)](const std::stop_token& token) {
                    serve(own, token);
                    client.done = true;
                });
        } catch (const std::system_error&) {
            clients.pop_back();
        }
    }
}

void HttpServer::State::serve(const Fd& client, const std::stop_token& stop) const {
    const std::stop_callback hang_up(stop, [&] { ::shutdown(client.get(), SHUT_RDWR); });
    const timeval patience{patience_seconds, 0};
    ::setsockopt(client.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    ::setsockopt(client.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    try {
        protocol->serve(client.get());
    } catch (const std::exception& error) {
        log_warning("cannot answer an HTTP request: {}", error.what());
    }
}

HttpServer::HttpServer(const HttpAddress& address, std::function<NodeStatus()> read_status)
    : state_(std::make_unique<State>()) {
    state_->protocol = make_protocol(std::move(read_status));
    const std::string wanted = address_text(address.host, address.port);
    int port = state_->protocol->open(address.host, address.port, state_->listener);
    if (port < 0 && errno == EADDRINUSE && address.is_default) {
        log_warning("{} is taken, so monitoring uses another port; set monitoring.listen to choose it",
                    wanted);
        port = state_->protocol->open(address.host, 0, state_->listener);
    }
    if (port < 0) {
        const bool unresolved = errno != EADDRINUSE && errno != EADDRNOTAVAIL && errno != EACCES &&
                                errno != EAFNOSUPPORT && errno != EMFILE;
        throw Error(fmt::format("monitoring: cannot listen on {}: {}", wanted,
                                unresolved ? "no such host" : errno_text()));
    }
    state_->url = "http://" + address_text(address.host, port);

    const BlockedSignals blocked;
    state_->acceptor =
        std::jthread([state = state_.get()](const std::stop_token& stop) { state->accept_all(stop); });
}

HttpServer::~HttpServer() = default;

Value fetch_report(const std::string& url) {
    httplib::Client client(url.substr(0, url.find('/', url.find("//") + 2)));
    client.set_connection_timeout(patience_seconds);
    const httplib::Result result = client.Get("/api/status");
    if (!result || result->status != 200) {
        throw Error(fmt::format("no node answers on {}", url));
    }
    return parse_json(result->body);
}

std::string HttpServer::url() const {
    return state_->url;
}

}  // namespace weir
