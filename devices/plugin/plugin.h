#pragma once

#include "runtime/device.h"

namespace weir {

std::unique_ptr<Stage> make_plugin_stage(const DeviceContext& context);
std::unique_ptr<Sink> make_plugin_sink(const DeviceContext& context, SinkHost& host);
void run_plugin_device(ProcessContext& process);

/// Whether a plugin device, as the user wrote it, is a sink that has not declared itself safe in a replay.
/// Throws UsageError if its library does not load.
bool is_outside_plugin(const Value& device, const std::string& folder);

}  // namespace weir
