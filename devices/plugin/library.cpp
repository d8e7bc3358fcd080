#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "core/fd.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "core/version.h"
#include "devices/plugin/instance.h"
#include "format/format.h"

namespace weir::devices {
namespace {

// Plugins that are already built rely on these. Members may be added after them, and none may move.
constexpr std::size_t first_plugin_size = 120;
constexpr std::size_t first_option_size = 64;
static_assert(offsetof(weir_plugin, create) == 48 && offsetof(weir_plugin, stop) == first_plugin_size - 8);
static_assert(offsetof(weir_option, least) == 40 && offsetof(weir_option, required) == first_option_size - 8);
static_assert(offsetof(weir_host, option) == 40 && offsetof(weir_host, failure) == 96);
static_assert(offsetof(weir_frame, field) == 72 && offsetof(weir_frame, replace) == 88);
static_assert(offsetof(weir_plugin, event) == 128 && offsetof(weir_host, channels) == 104);

/// By weir_option_kind.
constexpr std::array option_kinds = {
    OptionKind::text, OptionKind::path,     OptionKind::flag,   OptionKind::count, OptionKind::number,
    OptionKind::size, OptionKind::duration, OptionKind::choice, OptionKind::text,  OptionKind::section};

std::string_view text_of(const char* text) {
    return text != nullptr ? text : "";
}

/// The items before the null that ends a list.
template <class Item>
std::span<const Item* const> listed(const Item* const* list) {
    std::size_t size = 0;
    while (list != nullptr && list[size] != nullptr) {
        ++size;
    }
    return {list, size};
}

/// As much of a struct as both sides know.
template <class Struct>
Struct known_part(const Struct* theirs, std::size_t least) {
    if (theirs->size < least) {
        throw Error(fmt::format("a struct gives its 'size' as {}, and has {} at least", theirs->size, least));
    }
    Struct ours{};
    std::memcpy(&ours, theirs, std::min<std::size_t>(theirs->size, sizeof ours));
    return ours;
}

/// The loader maps a file that was only partly copied, and dies of SIGBUS. Other faults it names itself.
void check_whole(const std::string& path) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0) {
        throw_errno("cannot read the plugin " + path);
    }
    if (!S_ISREG(status.st_mode)) {
        throw Error(fmt::format("the plugin {} is not a regular file", path));
    }
    // A linker puts the table of sections last.
    Elf64_Ehdr head{};
    if (::pread(file.get(), &head, sizeof head, 0) == sizeof head &&
        std::memcmp(head.e_ident, ELFMAG, SELFMAG) == 0 && head.e_ident[EI_CLASS] == ELFCLASS64 &&
        head.e_shoff > static_cast<std::uint64_t>(status.st_size)) {
        throw Error(fmt::format("the plugin {} is cut short: build or copy it again", path));
    }
}

const weir_plugin* open_table(const std::string& path) {
    check_whole(path);
    // Never closed: the schema points into it.
    void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        std::string_view cause = ::dlerror();
        cause.remove_prefix(cause.starts_with(path + ": ") ? path.size() + 2 : 0);
        throw Error(fmt::format("cannot load {} as a shared library: {}", path, cause));
    }
    const auto entry = reinterpret_cast<decltype(&weir_plugin_entry)>(::dlsym(handle, "weir_plugin_entry"));
    if (entry == nullptr) {
        throw Error(fmt::format(
            "{} is no weir plugin: it lacks weir_plugin_entry, which WEIR_PLUGIN(YourClass) defines", path));
    }
    const weir_plugin* table = entry();
    if (table == nullptr) {
        throw Error(fmt::format("the plugin {} failed to describe itself", path));
    }
    if (table->abi == 0 || table->abi > WEIR_PLUGIN_ABI) {
        throw Error(
            fmt::format("{} was built for version {} of the plugin interface, and weir {} has version {}: "
                        "build it against this weir, or upgrade weir",
                        path, table->abi, version(), WEIR_PLUGIN_ABI));
    }
    return table;
}

Schema read_options(const weir_option* const* list);

Option read_option(const weir_option& declared, const Schema& earlier) {
    const std::string_view name = text_of(declared.name);
    if (name.empty() || std::ranges::count(earlier, name, &Option::name) != 0) {
        throw Error(fmt::format("the option name {} is empty or repeated", in_quotes(name)));
    }
    const auto choices = listed(declared.choices);
    if (declared.kind >= option_kinds.size() || (declared.kind == WEIR_CHOICE && choices.empty()) ||
        (declared.kind == WEIR_MAP && listed(declared.keys).empty())) {
        throw Error(
            fmt::format("the option {} is of no known kind, or lacks its choices or keys", in_quotes(name)));
    }
    Option option{.name = name,
                  .kind = option_kinds[declared.kind],
                  .help = text_of(declared.help),
                  .fallback = text_of(declared.fallback),
                  .many = declared.list != 0,
                  .least = declared.least,
                  .most = declared.most != 0 ? declared.most : UINT64_MAX,
                  .choices = {choices.begin(), choices.end()},
                  .keys = read_options(declared.keys)};
    // A bad default is the plugin's fault, so it shows even where the user gives a value.
    apply_schema({option}, {}, "its defaults", "/");
    option.required = declared.required != 0;
    return option;
}

Schema read_options(const weir_option* const* list) {
    Schema schema;
    for (const weir_option* option : listed(list)) {
        schema.push_back(read_option(known_part(option, first_option_size), schema));
    }
    return schema;
}

void find_field_options(const weir_option* const* list, const Value& map, std::vector<const Value*>& found) {
    for (const weir_option* theirs : listed(list)) {
        const weir_option option = known_part(theirs, first_option_size);
        for (const Value::Entry& entry : map.entries()) {
            if (entry.key != option.name && text_of(option.name) != "*") {
                continue;
            }
            for (const Value& value : entry.value.items()) {
                if (option.kind == WEIR_FIELD) {
                    found.push_back(&value);
                } else if (option.kind == WEIR_MAP) {
                    find_field_options(option.keys, value, found);
                }
            }
        }
    }
}

void read_table(PluginLibrary& library, const weir_plugin* theirs) {
    const weir_plugin& table = library.table = known_part(theirs, first_plugin_size);
    if (table.kind < WEIR_STAGE || table.kind > WEIR_HOLDING_STAGE) {
        throw Error("it is neither a stage, a sink, a driver nor a device");
    }
    if (table.kind == WEIR_DEVICE ? table.run == nullptr
        : table.kind == WEIR_DRIVER
            ? table.read == nullptr
            : table.batch == nullptr && (table.frame == nullptr || table.kind == WEIR_HOLDING_STAGE)) {
        throw Error("it lacks its function 'frame', 'batch', 'read' or 'run'");
    }
    constexpr std::array<std::uint32_t, 5> flags = {WEIR_REWRITES, WEIR_SAFE_IN_REPLAY,
                                                    WEIR_DATAGRAMS | WEIR_CANNOT_WAIT, 0, 0};
    if ((table.flags & ~flags[table.kind - WEIR_STAGE]) != 0) {
        throw Error(fmt::format("it sets a flag that is not for a {}", library.kind()));
    }
    if (library.has(WEIR_CANNOT_WAIT) && !library.has(WEIR_DATAGRAMS)) {
        throw Error("only a driver of datagrams can say that it cannot wait");
    }
    if (table.longest > gib) {
        throw Error("its 'longest' is above 1 GiB");
    }
    library.options = read_options(table.options);
    for (const weir_option* option : listed(table.options)) {
        library.kinds.push_back(option->kind);
    }
    const auto fields = listed(table.fields);
    library.fields.assign(fields.begin(), fields.end());
    const bool makes_frames =
        table.kind == WEIR_DRIVER || table.kind == WEIR_HOLDING_STAGE || library.has(WEIR_REWRITES);
    if (!makes_frames && (!text_of(table.format).empty() || table.choose_format != nullptr)) {
        throw Error("it names a format, but makes no frames");
    }
    if (!text_of(table.format).empty()) {
        format::Format::parse(parse_yaml(table.format, "its format"));
    }
}

PluginLibrary open_library(const std::string& path) {
    PluginLibrary library{path};
    const weir_plugin* table = open_table(path);
    try {
        read_table(library, table);
    } catch (const Error& error) {
        throw Error(fmt::format("the plugin {} describes itself wrongly: {}", path, error.what()));
    }
    return library;
}

}  // namespace

std::string_view PluginLibrary::kind() const {
    constexpr std::array names = {"stage", "sink", "driver", "device", "holding stage"};
    return names.at(table.kind - WEIR_STAGE);
}

Schema PluginLibrary::schema() const {
    return {any_plugin_schema().front(), {.name = "options", .kind = OptionKind::section, .keys = options}};
}

std::vector<const Value*> PluginLibrary::field_options(const Value& given) const {
    std::vector<const Value*> found;
    find_field_options(table.options, given, found);
    return found;
}

void PluginLibrary::require_options(const Value& given) const {
    const auto required = std::ranges::find_if(options, &Option::required);
    if (given["options"].is_null() && required != options.end()) {
        given.fail(fmt::format("the plugin {} needs the key '{}' in 'options'{}{}", path, required->name,
                               required->help.empty() ? "" : ": ", required->help));
    }
}

Schema any_plugin_schema() {
    return {{.name = "library",
             .kind = OptionKind::path,
             .help = "The plugin's shared library.",
             .required = true},
            {.name = "options", .kind = OptionKind::any, .help = "The keys that the plugin declares."}};
}

const PluginLibrary& load_plugin(const Value& given, const std::string& folder) {
    static std::map<std::string, PluginLibrary> libraries;
    Value key = placed(Value::map(), given.place());
    key.set("library", given["library"]);
    const std::string path = apply_schema(any_plugin_schema(), key, "a plugin", folder)["library"].as_text();
    try {
        const auto known = libraries.find(path);
        return (known != libraries.end() ? known : libraries.emplace(path, open_library(path)).first)->second;
    } catch (const Error& error) {
        given["library"].fail(error.what());
    }
}

}  // namespace weir::devices
