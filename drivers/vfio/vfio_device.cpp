#include "drivers/vfio/vfio_device.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/clock.h"
#include "core/error.h"
#include "core/options/units.h"
#include "drivers/host/pci.h"

namespace weir::drivers {
namespace {

/// So that the IOMMU can map huge pages whole.
constexpr ByteCount iova_alignment = 2 * mib;
/// Every x86 IOMMU translates this many bits, and more would deepen its tables.
constexpr unsigned usual_iova_bits = 39;

Fd open_container() {
    Fd container(::open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC));
    if (!container) {
        throw Error(
            fmt::format("cannot open /dev/vfio/vfio: {}. Run `modprobe vfio-pci`, and let this user, service "
                        "or container read and write it",
                        errno_text()));
    }
    if (::ioctl(container.get(), VFIO_GET_API_VERSION) != VFIO_API_VERSION ||
        ::ioctl(container.get(), VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0) {
        throw Error("this kernel's VFIO has no type 1 IOMMU support. Run `modprobe vfio_iommu_type1`");
    }
    return container;
}

/// Returns the limit, after raising it as far as a process may by itself.
ByteCount raise_memlock_limit() {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

}  // namespace

MappedBar::~MappedBar() {
    ::munmap(mapping_.data(), mapping_.size());
}

VfioDevice::VfioDevice(std::string address) : address_(std::move(address)) {
    const std::string group = vfio_group_of(address_);
    container_ = open_container();
    open_group(group);
    if (::ioctl(container_.get(), VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) {
        if (errno == EPERM) {
            throw Error(fmt::format(
                "the kernel refuses PCI device {} to VFIO, as it does without interrupt remapping. Enable "
                "that in the firmware and boot with intremap=on; or, if you trust the card, run `echo 1 > "
                "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts`. dmesg has the reason",
                address_));
        }
        throw_errno("cannot give an IOMMU domain to PCI device " + address_);
    }
    find_iova_ranges();

    device_.reset(::ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address_.c_str()));
    if (!device_) {
        throw Error(fmt::format("vfio-pci cannot open PCI device {}: {}. dmesg has the reason", address_,
                                errno_text()));
    }
    for (unsigned index = 0; index <= VFIO_PCI_CONFIG_REGION_INDEX; ++index) {
        vfio_region_info info{.argsz = sizeof info, .index = index};
        if (::ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info) != 0) {
            throw_errno("cannot list the regions of PCI device " + address_);
        }
        regions_.push_back({info.offset, info.size, (info.flags & VFIO_REGION_INFO_FLAG_MMAP) != 0});
    }
    if (!set_bus_master(false) || !decodes()) {
        throw Error(all_ones_text(address_));
    }
}

void VfioDevice::open_group(const std::string& group) {
    const std::string path = "/dev/vfio/" + group;
    group_.reset(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!group_ && errno == EBUSY) {
        throw Error(
            fmt::format("IOMMU group {} of PCI device {} is in use, and only one process can hold a group. "
                        "Stop the other (`fuser {}` names it). Each readout is a process, so to read two "
                        "channels of one card, use the chardev driver",
                        group, address_, path));
    }
    if (!group_) {
        throw Error(
            fmt::format("cannot open {0} for PCI device {1}: {2}. Let this user, service or container read "
                        "and write it: `chown $USER {0}`, or for good a udev rule such as "
                        "SUBSYSTEM==\"vfio\", GROUP=\"weir\", MODE=\"0660\"",
                        path, address_, errno_text()));
    }
    vfio_group_status status{.argsz = sizeof status};
    if (::ioctl(group_.get(), VFIO_GROUP_GET_STATUS, &status) != 0) {
        throw_errno("cannot read the status of " + path);
    }
    if ((status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
        throw Error(
            fmt::format("IOMMU group {} is not viable: PCI device {} shares it with {}. Unbind those or bind "
                        "them to vfio-pci too, or move the card to a slot with a group of its own",
                        group, address_, members_on_host_drivers(group)));
    }
    const int container = container_.get();
    if (::ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0) {
        throw_errno("cannot put " + path + " in a VFIO container");
    }
}

void VfioDevice::find_iova_ranges() {
    // The first call says how much room the capabilities need.
    vfio_iommu_type1_info head{.argsz = sizeof head};
    ::ioctl(container_.get(), VFIO_IOMMU_GET_INFO, &head);
    std::vector<std::byte> info(std::max<std::size_t>(head.argsz, sizeof head));
    store(info.data(), static_cast<std::uint32_t>(info.size()));
    if (::ioctl(container_.get(), VFIO_IOMMU_GET_INFO, info.data()) != 0) {
        throw_errno("cannot ask about the IOMMU of PCI device " + address_);
    }
    head = load<vfio_iommu_type1_info>(info.data());
    for (std::size_t at = (head.flags & VFIO_IOMMU_INFO_CAPS) != 0 ? head.cap_offset : 0; at != 0;) {
        const auto header = load<vfio_info_cap_header>(&info[at]);
        if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
            using Ranges = vfio_iommu_type1_info_cap_iova_range;
            const auto count = load<std::uint32_t>(&info[at + offsetof(Ranges, nr_iovas)]);
            for (std::size_t i = 0; i < count; ++i) {
                const auto range =
                    load<vfio_iova_range>(&info[at + sizeof(Ranges) + i * sizeof(vfio_iova_range)]);
                free_iovas_.push_back({range.start, range.end});
            }
        }
        at = header.next;
    }
    if (free_iovas_.empty()) {
        // Before Linux 5.4 the kernel does not say. This leaves out x86's window for interrupts.
        free_iovas_ = {{0, 0xFEDF'FFFF}, {4 * gib, (Iova{1} << usual_iova_bits) - 1}};
    }
}

Iova VfioDevice::take_iovas(ByteCount size, unsigned address_bits) {
    const auto wanted_bits = std::max(usual_iova_bits, static_cast<unsigned>(std::bit_width(size)) + 1);
    const Iova highest = (Iova{1} << std::min(address_bits, wanted_bits)) - 1;
    std::ranges::sort(free_iovas_, std::greater(), &IovaRange::first);
    for (IovaRange& range : free_iovas_) {
        // Address 0 stays unmapped, so that a descriptor of zeros faults.
        const Iova first = round_up(std::max<Iova>(range.first, 1), iova_alignment);
        const Iova last = std::min(range.last, highest);
        if (first > last || last - first + 1 < size) {
            continue;
        }
        // A card that the kernel cannot reset may still hold its last owner's addresses. A new place each
        // time makes it likely that the IOMMU stops such a write.
        const std::uint64_t places = (last - first + 1 - size) / iova_alignment + 1;
        const Iova start = first + wall_time() / 1000 % places * iova_alignment;
        const IovaRange above{start + size, range.last};
        range.last = start - 1;
        free_iovas_.push_back(above);
        return start;
    }
    throw Error(fmt::format("{} do not fit the {}-bit addresses of PCI device {}. Lower pool.size",
                            size_text(size), address_bits, address_));
}

Iova VfioDevice::map(ByteSpan memory, unsigned address_bits, CardMay access) {
    const ByteCount limit = raise_memlock_limit();
    vfio_iommu_type1_dma_map request{
        .argsz = sizeof request,
        .flags = VFIO_DMA_MAP_FLAG_WRITE | (access == CardMay::write ? 0U : VFIO_DMA_MAP_FLAG_READ),
        .vaddr = reinterpret_cast<std::uintptr_t>(memory.data()),
        .iova = take_iovas(memory.size(), address_bits),
        .size = memory.size()};
    if (::ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) == 0) {
        return request.iova;
    }
    const int code = errno;
    const std::string what =
        fmt::format("cannot map {} for DMA by PCI device {}", size_text(memory.size()), address_);
    if (code == ENOMEM && limit != RLIM_INFINITY) {
        // The spare MiB is for the engine's ring.
        throw Error(fmt::format(
            "{}: the limit on locked memory (RLIMIT_MEMLOCK) is {}. Raise it to {} MiB or more, with "
            "`memlock` in /etc/security/limits.conf or LimitMEMLOCK= in the service; or lower pool.size",
            what, size_text(limit), round_up(memory.size(), mib) / mib + 1));
    }
    throw Error(fmt::format("{}: {}. {}", what, errno_text(code),
                            code == ENOMEM ? "Free some memory, or lower pool.size" : "dmesg may say why"));
}

MappedBar VfioDevice::map_bar(unsigned bar) const {
    const Region place = region(bar);
    void* start = ::mmap(nullptr, place.size, PROT_READ | PROT_WRITE, MAP_SHARED, device_.get(),
                         static_cast<off_t>(place.offset));
    if (start == MAP_FAILED) {
        throw Error(fmt::format("cannot map BAR {} of PCI device {}: {}. {}", bar, address_, errno_text(),
                                place.mappable ? "/proc/iomem shows what else has claimed it"
                                               : "It must be a memory BAR of whole pages"));
    }
    return MappedBar({static_cast<std::byte*>(start), place.size});
}

std::uint64_t VfioDevice::read(unsigned bar, std::uint64_t offset, unsigned size) const {
    std::uint64_t value = 0;
    if (::pread(device_.get(), &value, size, static_cast<off_t>(region(bar).offset + offset)) != size) {
        throw_errno(fmt::format("cannot read {:#x} in BAR {} of PCI device {}", offset, bar, address_));
    }
    return value;
}

void VfioDevice::write(unsigned bar, std::uint64_t offset, unsigned size, std::uint64_t value) const {
    if (::pwrite(device_.get(), &value, size, static_cast<off_t>(region(bar).offset + offset)) != size) {
        throw_errno(fmt::format("cannot write {:#x} in BAR {} of PCI device {}", offset, bar, address_));
    }
}

std::uint16_t VfioDevice::command() const {
    std::uint16_t value = 0;
    const auto at = static_cast<off_t>(region(VFIO_PCI_CONFIG_REGION_INDEX).offset + PCI_COMMAND);
    return ::pread(device_.get(), &value, sizeof value, at) == sizeof value ? value : UINT16_MAX;
}

bool VfioDevice::set_command(std::uint16_t value) const {
    const auto at = static_cast<off_t>(region(VFIO_PCI_CONFIG_REGION_INDEX).offset + PCI_COMMAND);
    return ::pwrite(device_.get(), &value, sizeof value, at) == sizeof value;
}

bool VfioDevice::set_bus_master(bool on) const {
    const unsigned master = on ? PCI_COMMAND_MASTER : 0;
    const unsigned wanted = (command() & ~PCI_COMMAND_MASTER) | PCI_COMMAND_MEMORY | master;
    return on_bus() && set_command(static_cast<std::uint16_t>(wanted)) &&
           (command() & PCI_COMMAND_MASTER) == master;
}

bool VfioDevice::on_bus() const {
    // The high bits are reserved as zeros, and vfio-pci passes them through from the card.
    return (command() & 0xF800) != 0xF800;
}

bool VfioDevice::decodes() const {
    return on_bus() && (command() & PCI_COMMAND_MEMORY) != 0;
}

bool VfioDevice::route(unsigned index, const Bell& bell) const {
    alignas(vfio_irq_set) std::array<std::byte, sizeof(vfio_irq_set) + sizeof(int)> request{};
    const std::array<std::uint32_t, 5> head{request.size(),
                                            VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER, index,
                                            /*start*/ 0, /*count*/ 1};
    static_assert(sizeof head == sizeof(vfio_irq_set));
    store(request.data(), head);
    store(request.data() + sizeof head, bell.fd());
    return ::ioctl(device_.get(), VFIO_DEVICE_SET_IRQS, request.data()) == 0;
}

std::string_view VfioDevice::route_interrupt(const Bell& bell) const {
    if (route(VFIO_PCI_MSIX_IRQ_INDEX, bell)) {
        return "MSI-X";
    }
    return route(VFIO_PCI_MSI_IRQ_INDEX, bell) ? "MSI" : "";
}

void VfioDevice::route_release_request(const Bell& bell) const {
    if (!route(VFIO_PCI_REQ_IRQ_INDEX, bell)) {
        throw_errno("cannot listen for the removal of PCI device " + address_);
    }
}

}  // namespace weir::drivers
