#pragma once

#include "runtime/device.h"

namespace weir::devices {

/// Makes a stage that keeps every frame and reads none.
inline std::unique_ptr<runtime::Stage> make_keep_all(const runtime::DeviceContext& /*context*/) {
    class KeepAll final : public runtime::Stage {
    public:
        void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
            verdict.keep(0, batch.size());
        }
    };
    return std::make_unique<KeepAll>();
}

}  // namespace weir::devices
