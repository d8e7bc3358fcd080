#pragma once

#include "readout/plan.h"
#include "runtime/control.h"
#include "runtime/output/commit_record.h"

namespace weir::readout {

/// Tells when a readout's format does not fit its board: less than half of at least 100 datagrams, or of at
/// least 64 KiB, has been framed. That is `trouble`, and the loss `wrong_format`. It also shows the counts of
/// datagrams.
class FormatWatch {
public:
    explicit FormatWatch(runtime::CounterPage& page) : page_(page) {}

    /// Call it often, and once the stream has ended.
    void update(const runtime::ReadoutRecord& record, Instant time);

private:
    /// Makes the counter when it is first needed.
    void show_count(Counter*& counter, std::uint64_t count, std::string_view name, std::string_view help);
    void show();
    void take_back();

    runtime::CounterPage& page_;
    Counter* datagrams_ = nullptr;
    Counter* foreign_ = nullptr;
    Counter* wrong_ = nullptr;
    /// Since when too little has been framed, or when that was last shown. Otherwise `never`.
    Instant doubted_since_ = never;
    /// A predecessor may have left its verdict on the page.
    bool may_be_shown_ = true;
    bool warned_of_no_frame_ = false;
};

}  // namespace weir::readout
