#include "format/format.h"

#include "format/decode/program.h"
#include "format/layout.h"

namespace weir::format {

Field Field::decimal(std::size_t offset, std::size_t digits) {
    // The header is given as longer than it may be, so that the word starts at the first digit.
    Field field({offset, 8, 0, 64}, ByteOrder::little, offset + 8);
    field.is_long_ = false;
    field.digits_ = static_cast<std::uint8_t>(digits);
    field.mask_ = 0;
    while (digits-- != 0) {
        field.mask_ = 10 * field.mask_ + 9;
    }
    return field;
}

Format::Format() {
    static const Format raw = parse("raw");
    layout_ = raw.layout_;
}

Format Format::parse(const Value& description) {
    if (description.is_null()) {
        return {};
    }
    if (description.is_list()) {
        description.fail("a format is a preset's name or a map of keys, not a list");
    }
    Value map = description;
    if (description.is_scalar()) {
        map = Value::map();
        map.set_place(description.place());
        map.set("preset", description);
    }
    return Format(std::make_shared<const Layout>(compile_layout(map)));
}

const Value& Format::description() const {
    return layout_->description;
}

Format::Length Format::length() const {
    return layout_->length_kind;
}

std::size_t Format::header() const {
    return layout_->header;
}

std::size_t Format::payload_start(ByteView frame) const {
    const PayloadRule& rule = layout_->payload;
    const std::uint64_t choice = rule.field ? rule.field->read(frame.data()) : 0;
    return std::min(frame.size(), choice < rule.starts.size() ? rule.starts[choice] : layout_->header);
}

ByteCount Format::longest() const {
    return layout_->longest;
}

bool Format::longest_is_stated() const {
    return length() == Length::fixed || description().has("max_length");
}

bool Format::has_sequence() const {
    return layout_->sequence.has_value();
}

const std::vector<std::string>& Format::source_names() const {
    return layout_->source_names;
}

const Field* Format::field(std::string_view name) const {
    for (const NamedField& entry : fields()) {
        if (entry.name == name) {
            return &entry.field;
        }
    }
    return nullptr;
}

std::vector<std::string_view> Format::field_names() const {
    std::vector<std::string_view> names;
    for (const NamedField& entry : fields()) {
        names.emplace_back(entry.name);
    }
    return names;
}

std::span<const NamedField> Format::fields() const {
    return layout_->fields;
}

const Timestamp* Format::time() const {
    return layout_->time ? &*layout_->time : nullptr;
}

const std::vector<TableInfo>& Format::tables() const {
    static const std::vector<TableInfo> none;
    return program() != nullptr ? program()->tables : none;
}

const TableSet* Format::stored_tables() const {
    return layout_->stored_tables.get();
}

bool Format::has_stream_header() const {
    return program() != nullptr && !program()->read_header.empty();
}

bool Format::has_state() const {
    return program() != nullptr && !program()->states.empty();
}

const Program* Format::program() const {
    return layout_->program.get();
}

}  // namespace weir::format
