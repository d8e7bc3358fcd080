#pragma once

#include "runtime/device.h"

namespace weir::devices {

/// What the stage or the sink of `keys` sends. Throws UsageError with the place.
runtime::Product plugin_product(const Value& keys, std::span<const runtime::Upstream> upstream);

std::unique_ptr<runtime::Stage> make_plugin_stage(const runtime::DeviceContext& context);
std::unique_ptr<runtime::HoldingStage> make_plugin_holding_stage(const runtime::DeviceContext& context,
                                                                 runtime::HoldingHost& host);
std::unique_ptr<runtime::Sink> make_plugin_sink(const runtime::DeviceContext& context,
                                                runtime::SinkHost& host);
void run_plugin_device(runtime::ProcessContext& process);

}  // namespace weir::devices
