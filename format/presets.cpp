#include "format/presets.h"

#include <fmt/core.h>

#include <array>

#include "core/options/options.h"
#include "core/options/yaml.h"
#include "format/format.h"

namespace weir::format {
namespace {

struct Preset {
    std::string_view name;
    std::string_view yaml;
};

// docs/reference/formats.md names the source of each layout.
constexpr std::array presets = {
    Preset{"sim", R"(
        byte_order: little
        header: 32
        magic: {offset: 0, text: WEIR}
        length: {offset: 4, size: 4}
        source: {source: {offset: 8, size: 4}}
        fields: {crc32c: {offset: 12, size: 4}}
        sequence: {offset: 16, size: 8}
        time: {offset: 24, size: 8, rate: 1e9})"},

    Preset{"raw", "{byte_order: little, header: 0, length: any}"},

    Preset{"srs", R"(
        byte_order: big
        header: 16
        length: datagram
        sequence: {offset: 0, size: 4}
        magic: {offset: 4, text: VM3}
        source: {fec: {offset: 7, size: 1, bits: 4..7}}
        time: {offset: 8, size: 4, rate: 40e6})"},

    Preset{"ess", R"(
        byte_order: little
        header: 30
        # A zero byte, and then one of the two header versions.
        match: [{offset: 0, size: 1, equals: 0}, {offset: 1, size: 1, in: [0, 1]}]
        magic: {offset: 2, text: ESS}
        fields: {instrument: {offset: 5, size: 1}}
        length: {offset: 6, size: 2}
        payload: {offset: 1, size: 1, starts: [30, 32]}
        source: {queue: {offset: 8, size: 1}}
        time: {coarse: {offset: 10, size: 4}, fine: {offset: 14, size: 4}, factor: 88052500, rate: 88052500}
        sequence: {offset: 26, size: 4})"},

    Preset{"vita49", R"(
        byte_order: big
        header: 28
        # The packet type and the flags must announce a stream id, a class id, seconds and picoseconds,
        # since the offsets below depend on all four.
        match:
          - {offset: 0, size: 1, bits: 4..7, in: [1, 3, 4, 5, 6, 7]}
          - {offset: 0, size: 1, bits: 3, equals: 1}
          - {offset: 1, size: 1, bits: 6..7, in: [1, 2, 3]}
          - {offset: 1, size: 1, bits: 4..5, equals: 2}
        sequence: {offset: 1, size: 1, bits: 0..3}
        length: {offset: 2, size: 2, unit: 4}
        source: {stream: {offset: 4, size: 4}, type: {offset: 0, size: 1, bits: 4..7}}
        time: {coarse: {offset: 16, size: 4}, fine: {offset: 20, size: 8}, factor: 1e12, rate: 1e12})"},

    Preset{"vdif", R"(
        byte_order: little
        header: 16
        # Two spare bits and the version are all that every stream has in common.
        match:
          - {offset: 4, size: 4, bits: 30..31, equals: 0}
          - {offset: 8, size: 4, bits: 29..31, in: [0, 1]}
        time: {offset: 0, size: 4, bits: 0..29, rate: 1}
        sequence: {offset: 4, size: 3, restarts_with: {offset: 0, size: 4, bits: 0..29}}
        length: {offset: 8, size: 3, unit: 8}
        max_length: 64 KiB
        # Only a legacy header, which has bit 30 set, ends after 16 bytes.
        payload: {offset: 0, size: 4, bits: 30, starts: [32, 16]}
        source: {station: {offset: 12, size: 2}, thread: {offset: 14, size: 2, bits: 0..9}}
        fields:
          frame: {offset: 4, size: 3}
          epoch: {offset: 7, size: 1, bits: 0..5}
          invalid: {offset: 0, size: 4, bits: 31})"},

    Preset{"mark5b", R"(
        byte_order: little
        header: 16
        length: 10016
        magic: {offset: 0, hex: ed de ad ab}
        sequence: {offset: 4, size: 2, bits: 0..14, restarts_with: {offset: 8, size: 4, seconds: bcd}}
        fields: {user: {offset: 6, size: 2}})"},

    Preset{"tpx3", R"(
        byte_order: little
        header: 8
        magic: {offset: 0, text: TPX3}
        source: {chip: {offset: 4, size: 1}}
        length: {offset: 6, size: 2, add: 8})"},

    // The length depends on the detector and its settings, so the user adds it.
    Preset{"sls", R"(
        byte_order: little
        header: 48
        # A mask of 64 bytes, with a bit for each packet, lies between the header and the image.
        payload: 112
        sequence: {offset: 0, size: 8}
        time: {offset: 24, size: 8, rate: 10e6}
        source: {module: {offset: 32, size: 2}, row: {offset: 34, size: 2}, column: {offset: 36, size: 2}}
        fields: {frame: {offset: 0, size: 8}, packet: {offset: 12, size: 4}, detector: {offset: 46, size: 1}})"},

    Preset{"jungfrau", R"(
        byte_order: little
        header: 48
        length: 8240
        sequence: {coarse: {offset: 0, size: 8}, fine: {offset: 12, size: 4}, factor: 128}
        time: {offset: 24, size: 8, rate: 10e6}
        source: {module: {offset: 32, size: 2}, row: {offset: 34, size: 2}, column: {offset: 36, size: 2}}
        fields: {frame: {offset: 0, size: 8}, packet: {offset: 12, size: 4}})"},

    // Each interface carries half of an image, and numbers its packets from 0.
    Preset{"jungfrau_half", R"(
        byte_order: little
        header: 48
        length: 8240
        sequence: {coarse: {offset: 0, size: 8}, fine: {offset: 12, size: 4}, factor: 64}
        time: {offset: 24, size: 8, rate: 10e6}
        source: {module: {offset: 32, size: 2}, row: {offset: 34, size: 2}, column: {offset: 36, size: 2}}
        fields: {frame: {offset: 0, size: 8}, packet: {offset: 12, size: 4}})"},

    Preset{"rdh", R"(
        byte_order: little
        header: 64
        # The header starts with its own version and size.
        match: [{offset: 0, size: 1, in: [6, 7]}, {offset: 1, size: 1, equals: 64}]
        stride: {offset: 8, size: 2}
        length: {offset: 10, size: 2}
        sequence: {offset: 13, size: 1}
        source:
          cru: {offset: 14, size: 2, bits: 0..11}
          endpoint: {offset: 14, size: 2, bits: 12..15}
          link: {offset: 12, size: 1}
        time: {coarse: {offset: 20, size: 4}, fine: {offset: 16, size: 2, bits: 0..11}, factor: 3564,
               rate: 40078900}
        fields: {fee: {offset: 2, size: 2}, orbit: {offset: 20, size: 4}, trigger: {offset: 32, size: 4},
                 page: {offset: 36, size: 2}, stop: {offset: 38, size: 1}})"},

    Preset{"wibeth", R"(
        byte_order: little
        header: 32
        length: 7200
        source:
          detector: {offset: 0, size: 8, bits: 6..11}
          crate: {offset: 0, size: 8, bits: 12..21}
          slot: {offset: 0, size: 8, bits: 22..25}
          stream: {offset: 0, size: 8, bits: 26..33}
        sequence: {offset: 0, size: 8, bits: 40..51}
        time: {offset: 8, size: 8, rate: 62.5e6})"},
};

Value placed_at(const Value& value, const Place& place) {
    Value copy;
    if (value.is_map()) {
        for (const Value::Entry& entry : value.entries()) {
            copy.set(entry.key, placed_at(entry.value, place));
        }
    } else if (value.is_list()) {
        for (const Value& item : value.items()) {
            copy.push(placed_at(item, place));
        }
    } else {
        copy = value;
    }
    copy.set_place(place);
    return copy;
}

/// Whether `keys` say by themselves where a `time` or a `sequence` lies, or say it in the other way than
/// `base`.
bool replaces_field(const Value& keys, const Value& base) {
    const bool is_compound = keys.has("coarse") && keys.has("fine");
    return (keys.has("offset") && keys.has("size")) ||
           (is_compound && (keys.has("factor") || base.has("offset")));
}

}  // namespace

Value with_changes(Value base, const Value& changes) {
    base.set_place(changes.place());
    for (const Value::Entry& entry : changes.entries()) {
        const std::string& key = entry.key;
        const Value& given = entry.value;
        const bool is_partial = (key == "time" || key == "sequence") && given.is_map() &&
                                base[key].is_map() && !replaces_field(given, base[key]);
        Value value = is_partial ? with_changes(base[key], given) : given;
        base.erase(key);
        base.append({key, entry.key_place, std::move(value)});
    }
    return base;
}

std::vector<std::string_view> preset_names() {
    std::vector<std::string_view> names;
    for (const Preset& preset : presets) {
        names.push_back(preset.name);
    }
    return names;
}

Value preset_description(const Value& name) {
    const std::string wanted = name.as_text();
    for (const Preset& preset : presets) {
        if (preset.name == wanted) {
            return placed_at(parse_yaml(preset.yaml, preset.name), name.place());
        }
    }
    name.fail(fmt::format("unknown format preset '{}'{}", wanted, suggestion(wanted, preset_names())));
}

}  // namespace weir::format
