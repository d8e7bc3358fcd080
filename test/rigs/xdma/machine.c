// QEMU gives a proxied device the guest's raw memory and nothing else. So this walks the guest's VT-d tables
// itself, and sends interrupts as writes through qtest.
#include "machine.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DEVFN = 5 << 3, PAGE = 4096, MAX_REGIONS = 8, MAY_READ = 1, MAY_WRITE = 2 };
static const uint64_t frame_mask = 0xffffffffff000;

// The wire format is private to QEMU: check it again on another version.
enum { MEMORY_MAP, REPLY, CONFIG_WRITE, CONFIG_READ, BAR_WRITE, BAR_READ, IRQ_FDS, RESET };
struct header {
    uint32_t kind, padding;
    uint64_t length;
};
struct memory_map {
    uint64_t start[MAX_REGIONS], size[MAX_REGIONS], file_offset[MAX_REGIONS];
};
union body {
    struct memory_map map;
    struct {
        uint32_t offset, value, width;
    } config;
    struct {
        uint64_t address, value;
        uint32_t width;
    } bar;
};

static struct {
    uint64_t start, size;
    uint8_t* bytes;
} ram[MAX_REGIONS];
static FILE* qtest_stream;
static uint64_t root_table;

static uint8_t* physical(uint64_t address) {
    for (int i = 0; i < MAX_REGIONS; i++) {
        if (address - ram[i].start < ram[i].size) {
            return ram[i].bytes + (address - ram[i].start);
        }
    }
    errx(1, "no guest RAM at %#" PRIx64, address);
}

static uint64_t qtest_answer(void) {
    char line[128];
    uint64_t value = 0;
    if (!fgets(line, sizeof line, qtest_stream) || strncmp(line, "OK", 2) != 0) {
        errx(1, "qtest failed");
    }
    sscanf(line, "OK %" SCNx64, &value);
    return value;
}

static uint64_t table_entry(uint64_t table, uint64_t index) {
    return *(volatile uint64_t*)physical((table & frame_mask) + 8 * index);
}

// Legacy mode, bus 0.
static uint8_t* translate(uint64_t iova, unsigned right) {
    if (root_table == 0) {
        dprintf(fileno(qtest_stream), "readq 0xfed90020\n");  // The IOMMU's root table register.
        root_table = qtest_answer();
    }
    const uint64_t bus = table_entry(root_table, 0);
    uint64_t entry = bus & 1 ? table_entry(bus, 2UL * DEVFN) : 0;
    if (!(entry & 1)) {
        return NULL;
    }
    unsigned shift = 21 + 9 * (table_entry(bus, 2UL * DEVFN + 1) & 7);
    if (iova >> (shift + 9)) {
        return NULL;
    }
    for (;; shift -= 9) {
        entry = table_entry(entry, (iova >> shift) & 511);
        if (!(entry & right)) {
            return NULL;
        }
        if (shift == 12 || (entry & 0x80)) {  // A page, small or large.
            return physical((entry & frame_mask) + (iova & ((1ULL << shift) - 1)));
        }
    }
}

static bool transfer(uint64_t iova, uint8_t* to, const uint8_t* from, size_t size) {
    for (size_t done = 0; done < size;) {
        const size_t in_page = PAGE - (iova + done) % PAGE;
        const size_t step = size - done < in_page ? size - done : in_page;
        uint8_t* guest = translate(iova + done, to ? MAY_READ : MAY_WRITE);
        if (!guest) {
            return false;
        }
        memcpy(to ? to + done : guest, to ? guest : from + done, step);
        done += step;
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return true;
}

bool machine_read(uint64_t iova, void* to, size_t size) {
    return transfer(iova, to, NULL, size);
}

bool machine_write(uint64_t iova, const void* from, size_t size) {
    return transfer(iova, NULL, from, size);
}

void machine_interrupt(uint32_t address, uint32_t data) {
    dprintf(fileno(qtest_stream), "writel %#x %#x\n", address, data);
    qtest_answer();
}

static void map_ram(const struct memory_map* map, const int* fds, size_t count) {
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        if (ram[i].size) {
            munmap(ram[i].bytes, ram[i].size);
        }
        ram[i].size = i < count ? map->size[i] : 0;
        if (ram[i].size) {
            ram[i].start = map->start[i];
            ram[i].bytes = mmap(NULL, ram[i].size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[i],
                                (off_t)map->file_offset[i]);
            if (ram[i].bytes == MAP_FAILED) {
                err(1, "mmap");
            }
        }
    }
}

static bool serve(int proxy) {
    struct header head;
    union body body = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_REGIONS * sizeof(int))];
    struct iovec part = {&head, sizeof head};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(proxy, &message, MSG_WAITALL) != sizeof head || head.length > sizeof body ||
        (head.length && recv(proxy, &body, head.length, MSG_WAITALL) <= 0)) {
        return false;
    }
    struct cmsghdr* rights = CMSG_FIRSTHDR(&message);
    const int* fds = rights ? (int*)CMSG_DATA(rights) : NULL;
    size_t count = rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    if (head.kind == MEMORY_MAP) {
        map_ram(&body.map, fds, count);
    }
    while (count) {
        close(fds[--count]);
    }

    struct {
        struct header head;
        uint64_t value;
    } reply = {{REPLY, 0, 8}, 0};
    switch (head.kind) {
        case MEMORY_MAP:
        case IRQ_FDS:
            return true;  // These get no reply.
        case CONFIG_READ:
            reply.value = card_config_read(body.config.offset, body.config.width);
            break;
        case CONFIG_WRITE:
            card_config_write(body.config.offset, body.config.width, body.config.value);
            break;
        case BAR_READ:
            reply.value = card_memory_read(body.bar.address, body.bar.width);
            break;
        case BAR_WRITE:
            card_memory_write(body.bar.address, body.bar.width, body.bar.value);
            break;
        default:
            break;
    }
    if (send(proxy, &reply, sizeof reply, MSG_NOSIGNAL) != sizeof reply) {
        return false;
    }
    card_work();
    return true;
}

void machine_run(int proxy, int qtest) {
    qtest_stream = fdopen(qtest, "r");
    while (serve(proxy)) {
    }
}
