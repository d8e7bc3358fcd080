// What a card in slot 00:05.0 sees of a QEMU 7.2 guest, from behind x-pci-proxy-dev.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The card supplies these. Memory addresses are absolute, not offsets in a BAR.
uint32_t card_config_read(unsigned offset, unsigned width);
void card_config_write(unsigned offset, unsigned width, uint32_t value);
uint64_t card_memory_read(uint64_t address, unsigned width);
void card_memory_write(uint64_t address, unsigned width, uint64_t value);
// Called after each access, once the guest runs again.
void card_work(void);

// Serves QEMU until it has gone.
void machine_run(int proxy, int qtest);
// DMA through the guest's IOMMU. False if that refuses it.
bool machine_read(uint64_t iova, void* to, size_t size);
bool machine_write(uint64_t iova, const void* from, size_t size);
void machine_interrupt(uint32_t address, uint32_t data);
