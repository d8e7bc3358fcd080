#pragma once

#include <functional>

#include "monitoring/status.h"

namespace weir::monitoring {

struct HttpAnswer {
    int code = 200;
    std::string body;
    std::string content_type = "text/plain; charset=utf-8";
};

/// What a GET of `path` gives.
HttpAnswer answer_route(std::string_view path, const std::function<NodeStatus()>& read_status);

}  // namespace weir::monitoring
