#pragma once

#include "runtime/device.h"
#include "transport/channel/channels.h"

namespace weir::devices {

/// A device that has only messages on its channels. One thread calls it.
class Service {
public:
    virtual ~Service() = default;

    /// Does the device's work, and returns when it has finished. Heartbeats go on only inside calls of the
    /// channels and of ServiceHost::running(), so it is never long without one. After a stop, calls that
    /// would wait return `interrupted`, and what is queued can still be received.
    virtual void run() = 0;

    /// Called inside a call of the channels. Events from before the start come just before run().
    virtual void on_event(transport::SocketId /*socket*/, const transport::SocketEvent& /*event*/) {}
};

/// What a service may ask of its process. It outlives the service.
class ServiceHost {
public:
    virtual ~ServiceHost() = default;

    /// Bound, and connecting.
    virtual transport::Channels& channels() = 0;

    /// False after a stop or finish(). Any thread may ask.
    virtual bool running() = 0;
    /// Whether to receive no more from this socket: after finish(), or after a stop once it has given all
    /// that can have been queued. So a peer that goes on sending cannot hold up the stop.
    virtual bool spent(transport::SocketId socket) const = 0;

    /// Channels::send(), for a device that passes messages on. After a stop it still waits for a receiver
    /// that is only slow, so that draining loses nothing.
    virtual transport::Transfer send(transport::SocketId socket, const transport::Message& message,
                                     transport::Timeout timeout) = 0;

    /// Stops this device alone, and interrupts its calls.
    virtual void finish() = 0;
    /// Asks the supervisor to stop every device.
    virtual void end_run() = 0;
};

/// The supervisor's command for a service whose senders have all ended. It stops once it has worked off their
/// messages.
inline constexpr std::string_view input_ended_command = "input_ended";

using MakeService = std::unique_ptr<Service> (*)(const runtime::DeviceContext& context, ServiceHost& host);

/// The body of a service's DeviceType::run. Opens the channels in the device's options, makes the service,
/// tells the supervisor that it is ready, and runs it from the node's start. Throws Error when it fails.
void run_service(runtime::ProcessContext& process, MakeService make);

/// Runs a plugin of the kind `device` as a service.
void run_plugin_device(runtime::ProcessContext& process);

}  // namespace weir::devices
