#include "drivers/chardev/read_plan.h"

#include <algorithm>
#include <cerrno>

namespace weir::drivers::chardev {
namespace {

constexpr std::size_t usual_read = 64 * kib;
/// The kernel's own ERESTARTSYS, which older XDMA drivers let out when a read times out.
constexpr int leaked_restart = 512;

std::size_t size_or(const Value& value, std::size_t usual) {
    return value.is_null() ? usual : value.as_size();
}

std::size_t xdma_request(const Value& options) {
    const std::size_t stride = round_up(size_or(options["packet"], page_size), page_size);
    return std::max(stride, size_or(options["read_size"], 0) / stride * stride);
}

}  // namespace

ReadPlan::ReadPlan(NodeKind kind, const Value& options)
    : xdma_(kind == NodeKind::xdma),
      request_(xdma_ ? xdma_request(options) : size_or(options["read_size"], usual_read)),
      careful_(xdma_) {
    if (const std::size_t packet = size_or(options["packet"], 0); packet % page_size != 0) {
        packet_ = packet;
    }
}

std::size_t ReadPlan::longest_request(const Value& options) {
    return std::max({xdma_request(options), size_or(options["read_size"], 0), usual_read});
}

ReadPlan::Runs ReadPlan::locate(std::size_t size) {
    if (!xdma_ || request() == page_size) {
        careful_ = careful_ && packet_ != 0 && size == page_size;
        return {1, size, size};
    }
    if (packet_ == 0 && size == request_) {
        return {1, size, size};
    }
    const std::size_t stride = round_up(packet_, page_size);
    if (packet_ != 0 && size == request_ / stride * packet_) {
        return {request_ / stride, packet_, stride};
    }
    request_ = page_size;
    return {};
}

bool ReadPlan::timed_out(int error) {
    const bool timeout = xdma_ && (error == ETIMEDOUT || error == leaked_restart || error == EINTR);
    careful_ = careful_ || timeout;
    return timeout;
}

}  // namespace weir::drivers::chardev
