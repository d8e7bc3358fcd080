// A PCIe BAR that a file gives access to: /dev/xdma0_user, or a resourceN in sysfs.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fd.h"
#include "drivers/host/pci.h"
#include "drivers/registers/buses.h"

namespace weir::drivers {
namespace {

/// Calls `use` with the word at `at`, so that the compiler makes one access of just that width.
template <class Use>
auto with_word(std::byte* at, unsigned size, Use use) {
    switch (size) {
        case 1:
            return use(reinterpret_cast<volatile std::uint8_t*>(at));
        case 2:
            return use(reinterpret_cast<volatile std::uint16_t*>(at));
        case 4:
            return use(reinterpret_cast<volatile std::uint32_t*>(at));
        default:
            return use(reinterpret_cast<volatile std::uint64_t*>(at));
    }
}

class BarFile final : public readout::RegisterBus {
public:
    explicit BarFile(std::string path)
        : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_SYNC | O_CLOEXEC | O_NOCTTY)) {
        if (!file_) {
            const int code = errno;
            throw Error(
                fmt::format("cannot open the BAR {}: {}. {}", path_, errno_text(code),
                            code == EACCES || code == EPERM
                                ? "Let this user read and write it, with a udev rule or chmod"
                                : "Check the path, and that the board and its kernel driver are there"));
        }
        card_ = PciCard(path_, file_.get());
    }

    std::uint64_t read(std::uint64_t address, unsigned size) override {
        const std::uint64_t value =
            with_word(reach(address, size), size, [](auto* word) -> std::uint64_t { return *word; });
        // A register may well hold all ones, so the configuration space decides.
        if (value == UINT64_MAX >> (64 - 8 * size)) {
            check_card();
        }
        return value;
    }

    void write(std::uint64_t address, unsigned size, std::uint64_t value) override {
        // A write gets no answer, so nothing else would show that it went nowhere.
        check_card();
        with_word(reach(address, size), size,
                  [value]<class Word>(volatile Word* word) { *word = static_cast<Word>(value); });
    }

private:
    struct Unmap {
        std::size_t size;
        void operator()(std::byte* start) const { ::munmap(start, size); }
    };

    void check_card() const {
        if (const std::string trouble = card_.trouble(); !trouble.empty()) {
            throw Error(trouble);
        }
    }

    /// A device file does not tell its size, so the mapping grows with need. It always starts at 0, where the
    /// kernel driver checks its length against the BAR's.
    std::byte* reach(std::uint64_t address, unsigned size) {
        struct stat status {};
        if (::fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode) &&
            address + size > static_cast<std::uint64_t>(status.st_size)) {
            throw Error(fmt::format("the BAR {} ends at {:#x}", path_, status.st_size));
        }
        if (!mapping_ || address + size > mapping_.get_deleter().size) {
            const std::size_t length = round_up(address + size, page_size);
            void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
            if (start == MAP_FAILED) {
                throw Error(
                    fmt::format("cannot map {:#x} bytes of {}: {}. Check that it is a memory BAR, "
                                "and that large",
                                length, path_, errno_text()));
            }
            mapping_ = {static_cast<std::byte*>(start), Unmap{length}};
        }
        return mapping_.get() + address;
    }

    std::string path_;
    Fd file_;
    PciCard card_;
    std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
};

void check_bar(const Value& bus, const Value& driver) {
    if (bus.has("path") == bus.has("bar")) {
        bus.fail("a 'bar' bus needs either 'path', such as /dev/xdma0_user, or 'bar' with a 'vfio' driver");
    }
    if (bus.has("bar") && driver["type"].as_text() != "vfio") {
        bus["bar"].fail(fmt::format("a BAR's number needs a 'vfio' driver, but the driver is {}: give 'path'",
                                    driver["type"].describe()));
    }
}

std::string refusal(std::uint64_t address, unsigned size) {
    if (!std::has_single_bit(size)) {
        return "a register in a BAR has 1, 2, 4 or 8 bytes";
    }
    if (address % size != 0) {
        return "in a BAR, a register's address must be a multiple of its size";
    }
    return address >> 46 != 0 ? "no BAR is that large" : "";
}

}  // namespace

const BusType& bar_bus() {
    static const BusType type{
        .name = "bar",
        .summary = "A PCIe BAR, mapped into memory. Addresses count bytes from its start.",
        .schema = {{.name = "path",
                    .kind = OptionKind::path,
                    .help = "The file to map: `/dev/xdma0_user`, or a `resourceN` in sysfs."},
                   {.name = "bar",
                    .kind = OptionKind::count,
                    .help = "In place of `path`, with a `vfio` driver: the number of the BAR.",
                    .most = 5}},
        .check = check_bar,
        .refusal = refusal,
        .open = [](const Value& bus) -> std::shared_ptr<readout::RegisterBus> {
            return std::make_shared<BarFile>(bus["path"].as_text());
        },
    };
    return type;
}

}  // namespace weir::drivers
