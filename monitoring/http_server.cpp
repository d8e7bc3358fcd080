#include "monitoring/http_server.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <list>
#include <thread>
#include <utility>

// Boost 1.74 needs <utility> to come first.
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>

#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "monitoring/routes.h"

namespace weir::monitoring {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using boost::system::error_code;

/// A further client disconnects the oldest, so that stalled clients cannot lock others out.
constexpr std::size_t most_clients = 64;
/// What the supervisor may need at once to restart a device and connect it.
constexpr std::size_t reserved_descriptors = 32;
constexpr int backlog = 128;
constexpr std::uint32_t largest_header = 32 * kib;
constexpr Duration request_timeout = 5s;
constexpr Duration answer_timeout = 30s;
/// How long the kernel holds back a connection that has sent nothing.
constexpr int silence_seconds = 60;

/// How many clients there may be, of which `present` are connected. They get at most half of the descriptors
/// that the rest of the process can spare.
std::size_t room_for_clients(std::size_t present) {
    rlimit limit{};
    std::error_code error;
    std::filesystem::directory_iterator open("/proc/self/fd", error);
    if (error || ::getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return 1;
    }
    const std::size_t needed =
        static_cast<std::size_t>(std::distance(open, {})) - present + reserved_descriptors;
    return std::clamp<std::size_t>((limit.rlim_cur - std::min(limit.rlim_cur, needed)) / 2, 1, most_clients);
}

/// Reads one request and answers it. Its pending operation keeps it alive.
class Connection : public std::enable_shared_from_this<Connection> {
public:
    Connection(tcp::socket socket, const std::function<NodeStatus()>& read_status)
        : stream_(std::move(socket)), read_status_(read_status) {
        parser_.header_limit(largest_header);
        // No body is read, so its announced length does not matter.
        parser_.body_limit(UINT64_MAX);
    }

    void start() {
        stream_.expires_after(request_timeout);
        http::async_read_header(
            stream_, buffer_, parser_,
            [self = shared_from_this()](error_code error, std::size_t) { self->take_request(error); });
    }

    void cut_off() { stream_.close(); }

private:
    void take_request(error_code error) {
        if (!error) {
            send(answer());
        } else if (error == http::error::header_limit) {
            send({431, "the request's header is too large\n"});
        } else if (error != http::error::end_of_stream &&
                   error.category() == make_error_code(http::error::bad_method).category()) {
            send({400, "this is no HTTP request\n"});
        }
    }

    HttpAnswer answer() const {
        const http::request<http::empty_body>& request = parser_.get();
        if (request.method() != http::verb::get && request.method() != http::verb::head) {
            return {405, "this server is read-only\n"};
        }
        try {
            return answer_route(request.target().substr(0, request.target().find('?')), read_status_);
        } catch (const std::exception& error) {
            return {500, std::string(error.what()) + '\n'};
        }
    }

    void send(HttpAnswer answer) {
        response_.result(static_cast<unsigned>(answer.code));
        response_.keep_alive(false);
        response_.set(http::field::content_type, answer.content_type);
        response_.set(http::field::allow, "GET, HEAD");
        response_.set(http::field::cache_control, "no-store");
        response_.set("X-Content-Type-Options", "nosniff");
        response_.set("Content-Security-Policy", "default-src 'self'; img-src data:");
        response_.content_length(answer.body.size());
        if (parser_.get().method() != http::verb::head) {
            response_.body() = std::move(answer.body);
        }
        stream_.expires_after(answer_timeout);
        http::async_write(stream_, response_, [self = shared_from_this()](error_code error, std::size_t) {
            if (!error) {
                self->response_ = {};
                self->stream_.socket().shutdown(tcp::socket::shutdown_send, error);
                self->stream_.expires_after(request_timeout);
                self->discard_input(mib);
            }
        });
    }

    /// Closing a socket with unread input resets the connection, and the client could lose its answer.
    void discard_input(ByteCount most) {
        buffer_.clear();
        stream_.async_read_some(buffer_.prepare(page_size),
                                [self = shared_from_this(), most](error_code error, std::size_t size) {
                                    if (!error && size < most) {
                                        self->discard_input(most - size);
                                    }
                                });
    }

    beast::tcp_stream stream_;
    const std::function<NodeStatus()>& read_status_;
    beast::flat_buffer buffer_;
    http::request_parser<http::empty_body> parser_;
    http::response<http::string_body> response_;
};

/// Threads started while this object exists block all signals, which leaves them to the main thread.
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
    std::function<NodeStatus()> read_status;
    asio::io_context io{1};
    tcp::acceptor listener{io};
    tcp::endpoint address;
    asio::steady_timer retry{io};
    /// Oldest first.
    std::list<std::weak_ptr<Connection>> clients;
    std::string url;
    /// Declared last, so that it stops before the other members are destroyed.
    std::jthread thread;

    /// Returns the error of the last address that was tried, if none could be bound.
    error_code listen(const tcp::resolver::results_type& candidates, std::uint16_t port);
    void await_client();
    void accept();
    void run(const std::stop_token& stop);
};

error_code HttpServer::State::listen(const tcp::resolver::results_type& candidates, std::uint16_t port) {
    error_code error;
    for (const auto& candidate : candidates) {
        try {
            listener = tcp::acceptor(io, candidate.endpoint().protocol());
            ::fcntl(listener.native_handle(), F_SETFD, FD_CLOEXEC);
            ::setsockopt(listener.native_handle(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &silence_seconds,
                         sizeof silence_seconds);
            listener.set_option(tcp::acceptor::reuse_address(true));
            listener.set_option(tcp::no_delay(true));
            listener.non_blocking(true);
            listener.bind({candidate.endpoint().address(), port});
            listener.listen(backlog);
            address = listener.local_endpoint();
            return {};
        } catch (const boost::system::system_error& failure) {
            error = failure.code();
        }
    }
    return error;
}

void HttpServer::State::await_client() {
    listener.async_wait(tcp::acceptor::wait_read, [this](error_code) { accept(); });
}

/// Asio's own accept would leak the connection into the programs that we start.
void HttpServer::State::accept() {
    Fd accepted(::accept4(listener.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!accepted && errno == EAGAIN) {
        return await_client();
    }
    // Without descriptors, trying again at once would not help.
    retry.expires_after(accepted ? 0ms : 10ms);
    retry.async_wait([this](error_code) { accept(); });
    if (!accepted) {
        return;
    }
    std::erase_if(clients, [](const std::weak_ptr<Connection>& client) { return client.expired(); });
    for (const std::size_t room = room_for_clients(clients.size() + 1); clients.size() >= room;
         clients.pop_front()) {
        clients.front().lock()->cut_off();
    }
    tcp::socket socket(io, address.protocol(), accepted.get());
    accepted.release();
    const auto client = std::make_shared<Connection>(std::move(socket), read_status);
    clients.push_back(client);
    client->start();
}

void HttpServer::State::run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { io.stop(); });
    while (!io.stopped()) {
        try {
            io.run();
        } catch (const std::exception& error) {
            log_warning("cannot answer an HTTP request: {}", error.what());
        }
    }
}

HttpServer::HttpServer(const HttpAddress& address, std::function<NodeStatus()> read_status)
    : state_(std::make_unique<State>()) {
    state_->read_status = std::move(read_status);
    const std::string wanted = Endpoint{address.host, address.port}.text();
    error_code error;
    const auto candidates =
        tcp::resolver(state_->io).resolve(address.host, "0", tcp::resolver::passive, error);
    if (error) {
        throw Error(fmt::format("monitoring: cannot listen on {}: no such host", wanted));
    }
    error = state_->listen(candidates, address.port);
    if (error == asio::error::address_in_use && address.is_default) {
        log_warning("{} is taken, so monitoring uses another port; set monitoring.listen to choose it",
                    wanted);
        error = state_->listen(candidates, 0);
    }
    if (error) {
        throw_errno("monitoring: cannot listen on " + wanted, error.value());
    }
    state_->url = "http://" + Endpoint{address.host, state_->address.port()}.text();
    state_->await_client();

    const BlockedSignals blocked;
    state_->thread = std::jthread([state = state_.get()](const std::stop_token& stop) { state->run(stop); });
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
    return state_->url;
}

Value fetch_report(const std::string& url) {
    const std::size_t start = url.find("//") + 2;
    const std::string authority = url.substr(start, url.find('/', start) - start);
    const std::size_t colon = authority.ends_with(']') ? std::string::npos : authority.rfind(':');
    std::string host = authority.substr(0, colon);
    std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });

    asio::io_context io(1);
    beast::tcp_stream stream(io);
    beast::flat_buffer buffer;
    http::request<http::empty_body> request(http::verb::get, "/api/status", 11);
    request.set(http::field::host, authority);
    http::response_parser<http::string_body> parser;
    parser.body_limit(256 * mib);

    // Beast's timeouts apply only to asynchronous calls, so each is run to its end here.
    error_code error;
    const auto finish = [&](auto begin) {
        if (!error) {
            stream.expires_after(request_timeout);
            begin([&error](error_code result, const auto&) { error = result; });
            io.restart();
            io.run();
        }
    };
    const auto candidates = tcp::resolver(io).resolve(
        host, colon == std::string::npos ? "80" : authority.substr(colon + 1), tcp::resolver::flags(), error);
    finish([&](auto done) { stream.async_connect(candidates, done); });
    finish([&](auto done) { http::async_write(stream, request, done); });
    finish([&](auto done) { http::async_read(stream, buffer, parser, done); });
    if (error || parser.get().result() != http::status::ok) {
        throw Error(fmt::format("no node answers on {}", url));
    }
    return parse_json(parser.get().body());
}

}  // namespace weir::monitoring
