#pragma once

#include <optional>
#include <string_view>

#include "core/options/value.h"

namespace weir::format {

/// The description of the preset called `name`. Every value in it gets the place of `name`, so that errors
/// point into the user's file. Throws UsageError if there is no such preset.
Value preset_description(const Value& name);

/// The same as YAML with comments. Its first line is a comment that says what the preset is for.
std::string_view preset_text(const Value& name);

/// The description that the key `preset` of `changes` names, with the other keys applied to it. The preset's
/// optional counter is left out if they may have moved it or have changed whose it is.
Value with_preset(const Value& changes);

/// Some presets had no `layout` at first, and descriptions that start from them need not suit it. For those,
/// this returns `whole`, the result of with_preset(), without the layout.
std::optional<Value> without_added_layout(Value whole, const Value& changes);

/// Returns `base` with its keys overridden by `changes`. A `time` or `sequence` that does not fully locate
/// its field is merged key by key.
Value with_changes(Value base, const Value& changes);

}  // namespace weir::format
