#pragma once

#include "runtime/device.h"

namespace weir {

/// Makes a stage that keeps every frame and reads none.
inline std::unique_ptr<Stage> make_keep_all(const DeviceContext& /*context*/) {
    class KeepAll final : public Stage {
    public:
        void process(const Batch& batch, Verdict& verdict) override { verdict.keep(0, batch.size()); }
    };
    return std::make_unique<KeepAll>();
}

}  // namespace weir
