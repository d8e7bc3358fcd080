#pragma once

#include "runtime/device.h"

namespace weir::devices {

std::unique_ptr<runtime::Stage> make_plugin_stage(const runtime::DeviceContext& context);
std::unique_ptr<runtime::Sink> make_plugin_sink(const runtime::DeviceContext& context,
                                                runtime::SinkHost& host);
void run_plugin_device(runtime::ProcessContext& process);

/// Whether a plugin device, as the user wrote it, is a sink that has not declared itself safe in a replay.
/// Throws UsageError if its library does not load.
bool is_outside_plugin(const Value& device, const std::string& folder);

}  // namespace weir::devices
