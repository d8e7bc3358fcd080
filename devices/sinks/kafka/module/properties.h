#pragma once

#include <librdkafka/rdkafka.h>

#include <memory>

#include "core/bytes.h"
#include "core/options/value.h"

namespace weir::devices::kafka {

using Conf = std::unique_ptr<rd_kafka_conf_t, void (*)(rd_kafka_conf_t*)>;

/// weir's defaults, with the key `properties` over them. Throws UsageError with the place.
Conf make_conf(const Value& options);
/// Adds the key `properties_file`, in the same way.
void add_properties_file(const Conf& conf, const Value& options);

/// See KafkaModule::stated_limit.
ByteCount stated_limit(const Value& options);

}  // namespace weir::devices::kafka
