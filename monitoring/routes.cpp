#include "monitoring/routes.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "monitoring/metrics.h"
#include "monitoring/report.h"

namespace weir::monitoring {
namespace {

struct PageFile {
    std::string_view path;
    std::string_view content_type;
    std::string_view text;
};

// The status page, from the folder `page`.
constexpr std::string_view html =
#include "status_html.inc"
    ;
constexpr std::string_view css =
#include "status_css.inc"
    ;
constexpr std::string_view script =
#include "status_js.inc"
    ;

constexpr std::array files{PageFile{"/", "text/html; charset=utf-8", html},
                           PageFile{"/status.css", "text/css; charset=utf-8", css},
                           PageFile{"/status.js", "text/javascript; charset=utf-8", script}};

constexpr std::string_view routes =
    "/                the status page\n"
    "/metrics         counters, for Prometheus\n"
    "/api/status      the report so far, as JSON\n"
    "/api/loss-kinds  what each kind of loss means, as JSON\n"
    "/healthz         200 unless a device has failed for good\n"
    "/readyz          200 once every device can take data\n";

bool is_healthy(const DeviceStatus& device) {
    return device.state != DeviceState::failed;
}

bool is_ready(const DeviceStatus& device) {
    return is_healthy(device) && device.state != DeviceState::starting &&
           device.state != DeviceState::restarting && device.trouble.empty();
}

/// 200, or 503 with a line for each device that does not pass.
HttpAnswer probe(const NodeStatus& status, bool (*passes)(const DeviceStatus&)) {
    std::string lines;
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        if (!passes(device)) {
            lines += fmt::format("{}: {}{}{}\n", status.topology.devices[i].name, to_text(device.state),
                                 device.trouble.empty() ? "" : ": ", device.trouble);
        }
    }
    return lines.empty() ? HttpAnswer{200, "ok\n"} : HttpAnswer{503, lines};
}

}  // namespace

HttpAnswer answer_route(std::string_view path, const std::function<NodeStatus()>& read_status) {
    if (path == "/metrics") {
        return {200, metrics_text(read_status()), "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (path == "/api/status") {
        return {200, to_json(make_report(read_status()), 2) + '\n', "application/json"};
    }
    if (path == "/api/loss-kinds") {
        return {200, to_json(loss_kinds_report(), 2) + '\n', "application/json"};
    }
    if (path == "/healthz") {
        return probe(read_status(), is_healthy);
    }
    if (path == "/readyz") {
        return probe(read_status(), is_ready);
    }
    for (const PageFile& file : files) {
        if (path == file.path) {
            return {200, std::string(file.text), std::string(file.content_type)};
        }
    }
    return {404, std::string(routes)};
}

}  // namespace weir::monitoring
