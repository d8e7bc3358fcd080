#pragma once

#include <functional>
#include <map>

#include "format/format.h"
#include "transport/link/batch.h"

namespace weir::runtime {

/// What a stage derives from the format of each stream that reaches it. A format is parsed when its first
/// stream appears, and streams of one format share the result.
template <class Derived>
class PerFormat {
public:
    explicit PerFormat(std::function<Derived(const format::Format&)> derive) : derive_(std::move(derive)) {}

    const Derived& of(const transport::StreamInfo& stream) {
        if (latest_ == nullptr || stream.id != latest_stream_) {
            auto known = by_description_.find(stream.format);
            if (known == by_description_.end()) {
                const format::Format format = format::Format::parse(parse_json(stream.format));
                known = by_description_.emplace(stream.format, derive_(format)).first;
            }
            latest_ = &known->second;
            latest_stream_ = stream.id;
        }
        return *latest_;
    }

private:
    std::function<Derived(const format::Format&)> derive_;
    std::map<std::string, Derived> by_description_;
    const Derived* latest_ = nullptr;
    std::uint64_t latest_stream_ = 0;
};

}  // namespace weir::runtime
