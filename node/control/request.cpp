#include "node/control/request.h"

#include "core/error.h"

namespace weir::node {

OpenRequest::OpenRequest(const ControlHandler& handler, std::string_view text) {
    try {
        answer_ = handler(parse_json(text));
    } catch (const std::exception&) {
        answer_.result = [failure = std::current_exception()]() -> std::optional<Value> {
            std::rethrow_exception(failure);
        };
    }
}

std::optional<std::string> OpenRequest::reply() {
    Value reply;
    try {
        if (std::optional<Value> result = answer_.result()) {
            reply.set("result", std::move(*result));
        } else if (now() >= due_) {
            reply.set("again", answer_.again);
        } else {
            return std::nullopt;
        }
    } catch (const UsageError& error) {
        reply.set("usage", error.what());
    } catch (const std::exception& error) {
        reply.set("error", error.what());
    }
    return to_json(reply);
}

Value converse(Value request, const std::function<std::string(const std::string&)>& exchange) {
    for (;;) {
        const Value reply = parse_json(exchange(to_json(request)));
        if (reply.has("usage")) {
            throw UsageError(reply["usage"].as_text());
        }
        if (reply.has("error")) {
            throw Error(reply["error"].as_text());
        }
        if (!reply.has("again")) {
            return reply["result"];
        }
        request = reply["again"];
    }
}

}  // namespace weir::node
