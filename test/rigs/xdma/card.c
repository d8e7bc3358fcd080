// A model of an XDMA card, written from the engine's documented behaviour.
//
//   xdma-model PROXY_FD QTEST_FD FEED_FILE
//
// BAR 0 is 4 KiB of plain registers, the first read-only. BAR 1 is the DMA BAR, with two host-to-card engines
// that only identify themselves, two card-to-host stream engines, and a memory-mapped one as channel 2.
// The card cannot be reset, and fetches descriptors as early as its credits allow: the hardest case for a
// driver. test/system/xdma_rig.py works it through a register in the configuration space.
#include <err.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "machine.h"

enum { USER_BAR_SIZE = 0x1000, DMA_BAR_SIZE = 0x10000, H2C_ENGINES = 2, C2H_ENGINES = 3, PREFETCH = 16 };
enum { MSI = 0x40, MSIX = 0x60, MSIX_TABLE = 0x8000, MSIX_PENDING = 0x8FE0, VECTORS = 8 };
// Writing RIG_COMMAND gives an order. Reading it gives the bytes of the feed that are not in host memory yet.
enum { RIG_COMMAND = 0xF0, RIG_FAULTS = 0xF4 };
enum { FEED = 1, VANISH, RETURN, READ_ERROR, BAD_RECORD, OFFER_MSIX, OFFER_MSI, OFFER_NEITHER, DISCARD };
enum { RUN = 1, BUSY = 1, STOPPED = 2, COMPLETED = 4, MISALIGNED = 8, BAD_MAGIC = 16, BAD_LENGTH = 32 };
enum { CARD_READ_ERROR = 1 << 9, FETCH_ERROR = 1 << 19, NO_RECORDS = 1 << 27 };

struct descriptor {
    uint32_t control, length;
    uint64_t source, destination, next;
};

// The feed file is a series of these, each followed by its bytes.
struct chunk_head {
    uint32_t size;
    uint16_t channel, ends_packet;
};

struct chunk {
    struct chunk* next;
    struct chunk_head head;
    uint32_t sent;
    uint8_t bytes[];
};

struct engine {
    uint32_t control, status, completed, causes, credits;
    uint64_t first, fetch_from;
    bool failed, requesting;
    struct descriptor fetched[PREFETCH];
    unsigned fetched_count;
    // Bytes written for fetched[0].
    uint32_t written;
};

// All that a reload of the FPGA clears.
static struct {
    uint8_t config[256], writable[256], user[USER_BAR_SIZE];
    struct engine engines[C2H_ENGINES];
    uint32_t irq_enable, vectors[2], credit_mode, fetch_halt, msix[VECTORS][4], msix_pending;
} card;

static struct chunk* fifo[C2H_ENGINES];
static uint32_t fifo_bytes, refused_writes, first_capability = MSIX;
static bool away, spoil_record;
static const char* feed_path;
static off_t feed_offset;

static uint32_t config(unsigned offset, unsigned width) {
    uint32_t value = 0;
    if (offset + width <= sizeof card.config) {
        memcpy(&value, card.config + offset, width);
    }
    return value;
}

static void define(unsigned offset, uint32_t value, uint32_t write_mask) {
    memcpy(card.config + offset, &value, 4);
    memcpy(card.writable + offset, &write_mask, 4);
}

static void power_on(void) {
    memset(&card, 0, sizeof card);
    define(PCI_VENDOR_ID, 0x903810ee, 0);
    define(PCI_COMMAND, PCI_STATUS_CAP_LIST << 16, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    define(PCI_CLASS_REVISION, 0x11800000, 0);
    define(PCI_BASE_ADDRESS_0, 0, ~(USER_BAR_SIZE - 1U));
    define(PCI_BASE_ADDRESS_1, 0, ~(DMA_BAR_SIZE - 1U));
    define(PCI_CAPABILITY_LIST, first_capability, 0);
    define(MSIX, PCI_CAP_ID_MSIX | MSI << 8 | (VECTORS - 1) << 16,
           (uint32_t)(PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL) << 16);
    define(MSIX + PCI_MSIX_TABLE, MSIX_TABLE | 1, 0);
    define(MSIX + PCI_MSIX_PBA, MSIX_PENDING | 1, 0);
    define(MSI, PCI_CAP_ID_MSI, PCI_MSI_FLAGS_ENABLE << 16);
    define(MSI + PCI_MSI_ADDRESS_LO, 0, ~3U);
    define(MSI + PCI_MSI_DATA_32, 0, 0xffff);
    memcpy(card.user, &(uint32_t){0xDA7AB0A2}, 4);
    // Not 0, so that a driver must set its vector.
    card.vectors[0] = card.vectors[1] = 0x07070707;
}

// ---- The engine

static void note(struct engine* engine, uint32_t event) {
    engine->status |= event & engine->control;
    engine->failed |= event != COMPLETED;
}

static void fetch(struct engine* engine, unsigned channel) {
    const uint32_t bit = 1U << (16 + channel);
    while ((engine->control & RUN) && !engine->failed && engine->fetched_count < PREFETCH &&
           !(card.fetch_halt & bit) && (engine->credits || !(card.credit_mode & bit))) {
        struct descriptor* next = &engine->fetched[engine->fetched_count];
        if (!machine_read(engine->fetch_from, next, sizeof *next)) {
            note(engine, FETCH_ERROR);
        } else if (next->control >> 16 != 0xAD4B) {
            note(engine, BAD_MAGIC);
        } else if (next->length == 0 || next->length % 64 || next->length >> 28) {
            note(engine, BAD_LENGTH);
        } else if (next->destination % 64) {
            note(engine, MISALIGNED);
        } else {
            engine->fetch_from = next->next;
            engine->fetched_count++;
            engine->credits -= engine->credits ? 1 : 0;
        }
    }
}

// A write is posted: the card never learns that the IOMMU refused it.
static void post(uint64_t iova, const void* bytes, size_t size) {
    refused_writes += machine_write(iova, bytes, size) ? 0 : 1;
}

static void complete(struct engine* engine, bool ends_packet) {
    const struct descriptor done = engine->fetched[0];
    const uint32_t record[2] = {0x52B40000U | ends_packet, spoil_record ? done.length + 1 : engine->written};
    spoil_record = false;
    if (!(engine->control & NO_RECORDS)) {
        post(done.source + 4, &record[1], 4);
        post(done.source, &record[0], 4);
    }
    memmove(engine->fetched, engine->fetched + 1, --engine->fetched_count * sizeof done);
    engine->written = 0;
    engine->completed++;
    if (done.control & 2) {
        note(engine, COMPLETED);
    }
    if (done.control & 1) {
        note(engine, STOPPED);
    }
}

static void drop_chunk(unsigned channel) {
    struct chunk* chunk = fifo[channel];
    fifo_bytes -= chunk->head.size - chunk->sent;
    fifo[channel] = chunk->next;
    free(chunk);
}

static void stream(struct engine* engine, unsigned channel) {
    fetch(engine, channel);
    // After `run` is cleared, it still finishes the descriptor that it has begun.
    while (fifo[channel] && engine->fetched_count && !engine->failed &&
           ((engine->control & RUN) || engine->written)) {
        struct chunk* chunk = fifo[channel];
        const uint32_t room = engine->fetched[0].length - engine->written;
        const uint32_t left = chunk->head.size - chunk->sent;
        const uint32_t step = left < room ? left : room;
        const bool ends_packet = step == left && chunk->head.ends_packet;
        post(engine->fetched[0].destination + engine->written, chunk->bytes + chunk->sent, step);
        chunk->sent += step;
        engine->written += step;
        fifo_bytes -= step;
        if (step == left) {
            drop_chunk(channel);
        }
        if (ends_packet || step == room) {
            complete(engine, ends_packet);
            fetch(engine, channel);
        }
    }
}

// A message goes out when an engine's request rises, and not again while it stays up.
static void interrupt(struct engine* engine, unsigned number) {
    const bool requesting = (engine->status & engine->causes) && (card.irq_enable >> number & 1);
    const unsigned vector = card.vectors[number / 4] >> (number % 4 * 8) & 0x1F;
    if (requesting && !engine->requesting) {
        if (config(MSIX + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_ENABLE) {
            card.msix_pending |= 1U << vector;
        } else if (vector == 0 && (config(MSI + PCI_MSI_FLAGS, 2) & PCI_MSI_FLAGS_ENABLE)) {
            machine_interrupt(config(MSI + PCI_MSI_ADDRESS_LO, 4), config(MSI + PCI_MSI_DATA_32, 2));
        }
    }
    engine->requesting = requesting;
}

void card_work(void) {
    if (away || !(config(PCI_COMMAND, 2) & PCI_COMMAND_MASTER)) {
        return;
    }
    for (unsigned channel = 0; channel < C2H_ENGINES; channel++) {
        stream(&card.engines[channel], channel);
        interrupt(&card.engines[channel], H2C_ENGINES + channel);
    }
    const uint32_t flags = config(MSIX + PCI_MSIX_FLAGS, 2);
    for (unsigned vector = 0; vector < VECTORS; vector++) {
        const uint32_t* entry = card.msix[vector];
        if ((card.msix_pending >> vector & 1) && (flags & PCI_MSIX_FLAGS_ENABLE) &&
            !(flags & PCI_MSIX_FLAGS_MASKALL) && entry[0] && !(entry[3] & 1)) {
            card.msix_pending &= ~(1U << vector);
            machine_interrupt(entry[0], entry[2]);
        }
    }
}

// ---- The DMA BAR

// Many registers are followed by one that sets bits and one that clears them.
static void write_triple(uint32_t* target, unsigned base, unsigned offset, uint32_t value) {
    if (offset == base) {
        *target = value;
    } else if (offset == base + 4) {
        *target |= value;
    } else if (offset == base + 8) {
        *target &= ~value;
    }
}

static void write_engine(struct engine* engine, unsigned offset, uint32_t value) {
    const bool ran = engine->control & RUN;
    write_triple(&engine->control, 0x1004, offset, value);
    write_triple(&engine->causes, 0x1090, offset, value);
    if (offset == 0x5080 || offset == 0x5084) {
        memcpy((uint8_t*)&engine->first + (offset - 0x5080), &value, 4);
    } else if (offset == 0x508C) {
        engine->credits = (engine->credits + value) & 0x3FF;
    }
    if (!ran && (engine->control & RUN)) {
        engine->status = engine->completed = engine->fetched_count = engine->written = 0;
        engine->fetch_from = engine->first;
        engine->failed = false;
    } else if (ran && !(engine->control & RUN)) {
        engine->credits = 0;
    }
}

static uint32_t read_engine(unsigned channel, unsigned offset) {
    struct engine* engine = &card.engines[channel];
    const bool busy = !engine->failed && ((engine->control & RUN) || engine->written);
    const uint32_t status = engine->status | (busy ? BUSY : 0);
    switch (offset) {
        case 0x1000:
            return 0x1FC10006 | (channel < 2 ? 0x8000 : 0) | channel << 8;
        case 0x1004:
            return engine->control;
        case 0x1040:
            return status;
        case 0x1044:
            engine->status = 0;
            return status;
        case 0x1048:
            return engine->completed;
        case 0x104C:
            return 0x00404040;
        default:
            return 0;
    }
}

static bool is_engine(unsigned offset) {
    return (offset >> 12 == 1 || offset >> 12 == 5) && (offset >> 8 & 0xF) < C2H_ENGINES;
}

static uint32_t* plain_word(unsigned offset) {
    if (offset - MSIX_TABLE < sizeof card.msix) {
        return &card.msix[(offset - MSIX_TABLE) / 16][offset % 16 / 4];
    }
    return offset - 0x20A0 < sizeof card.vectors ? &card.vectors[(offset - 0x20A0) / 4] : NULL;
}

static uint32_t read_dma_bar(unsigned offset) {
    if (is_engine(offset)) {
        return read_engine(offset >> 8 & 0xF, offset & 0xF0FF);
    }
    if (offset % 0x100 == 0 && offset < H2C_ENGINES * 0x100) {
        return 0x1FC08006 | offset;
    }
    if (offset == 0x2000 || offset == 0x3000) {
        return 0x1FC00006 | offset << 4;
    }
    return plain_word(offset) ? *plain_word(offset) : 0;
}

static void write_dma_bar(unsigned offset, uint32_t value) {
    if (is_engine(offset)) {
        write_engine(&card.engines[offset >> 8 & 0xF], offset & 0xF0FF, value);
    } else if (plain_word(offset)) {
        *plain_word(offset) = value;
    }
    write_triple(&card.irq_enable, 0x2010, offset, value);
    write_triple(&card.fetch_halt, 0x6010, offset, value);
    write_triple(&card.credit_mode, 0x6020, offset, value);
}

// The offset in a BAR, or one beyond every BAR if the card does not decode the address.
static uint64_t decode(uint64_t address, unsigned bar) {
    const bool on = !away && (config(PCI_COMMAND, 2) & PCI_COMMAND_MEMORY);
    return on ? address - config(PCI_BASE_ADDRESS_0 + 4 * bar, 4) : UINT32_MAX;
}

uint64_t card_memory_read(uint64_t address, unsigned width) {
    uint64_t value = UINT64_MAX;
    if (decode(address, 0) <= USER_BAR_SIZE - width) {
        memcpy(&value, card.user + decode(address, 0), width);
    } else if (decode(address, 1) < DMA_BAR_SIZE && width == 4) {
        value = read_dma_bar(decode(address, 1));
    }
    return value & UINT64_MAX >> (64 - 8 * width);
}

void card_memory_write(uint64_t address, unsigned width, uint64_t value) {
    if (decode(address, 0) >= 4 && decode(address, 0) <= USER_BAR_SIZE - width) {
        memcpy(card.user + decode(address, 0), &value, width);
    } else if (decode(address, 1) < DMA_BAR_SIZE && width == 4) {
        write_dma_bar(decode(address, 1), value);
    }
}

// ---- The rig's orders

static void read_feed(void) {
    const int feed = open(feed_path, O_RDONLY);
    struct chunk_head head;
    while (pread(feed, &head, sizeof head, feed_offset) == sizeof head) {
        struct chunk* chunk = calloc(1, sizeof *chunk + head.size);
        if (!chunk || head.channel >= C2H_ENGINES ||
            pread(feed, chunk->bytes, head.size, feed_offset + (off_t)sizeof head) != head.size) {
            errx(1, "%s is damaged", feed_path);
        }
        chunk->head = head;
        feed_offset += (off_t)(sizeof head + head.size);
        fifo_bytes += head.size;
        struct chunk** end = &fifo[head.channel];
        while (*end) {
            end = &(*end)->next;
        }
        *end = chunk;
    }
    close(feed);
}

static void obey(uint32_t order) {
    if (order == FEED) {
        read_feed();
    } else if (order == VANISH) {
        away = true;
    } else if (order == RETURN && away) {
        away = false;
        power_on();
    } else if (order == BAD_RECORD) {
        spoil_record = true;
    } else if (order >= OFFER_MSIX && order <= OFFER_NEITHER) {
        first_capability = (uint32_t[]){MSIX, MSI, 0}[order - OFFER_MSIX];
        define(PCI_CAPABILITY_LIST, first_capability, 0);
    }
    for (unsigned channel = 0; channel < C2H_ENGINES; channel++) {
        if (order == READ_ERROR && (card.engines[channel].control & RUN)) {
            note(&card.engines[channel], CARD_READ_ERROR);
        }
        while (order == DISCARD && fifo[channel]) {
            drop_chunk(channel);
        }
    }
    refused_writes = order == DISCARD ? 0 : refused_writes;
}

uint32_t card_config_read(unsigned offset, unsigned width) {
    if (offset == RIG_COMMAND || offset == RIG_FAULTS) {
        return offset == RIG_COMMAND ? fifo_bytes : refused_writes;
    }
    return away ? UINT32_MAX >> (32 - 8 * width) : config(offset, width);
}

void card_config_write(unsigned offset, unsigned width, uint32_t value) {
    if (offset == RIG_COMMAND) {
        obey(value);
    }
    for (unsigned at = offset; !away && at < offset + width && at < sizeof card.config; at++, value >>= 8) {
        card.config[at] = (card.config[at] & ~card.writable[at]) | (value & card.writable[at]);
    }
}

int main(int argc, char** argv) {
    if (argc != 4) {
        errx(2, "usage: xdma-model PROXY_FD QTEST_FD FEED_FILE");
    }
    feed_path = argv[3];
    power_on();
    machine_run(atoi(argv[1]), atoi(argv[2]));
    return 0;
}
