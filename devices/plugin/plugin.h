#pragma once

#include "runtime/device.h"

namespace weir::devices {

std::unique_ptr<runtime::Stage> make_plugin_stage(const runtime::DeviceContext& context);
std::unique_ptr<runtime::Sink> make_plugin_sink(const runtime::DeviceContext& context,
                                                runtime::SinkHost& host);
void run_plugin_device(runtime::ProcessContext& process);

}  // namespace weir::devices
