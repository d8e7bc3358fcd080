#include "core/shared_memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>

namespace weir {
namespace {

TEST(SharedMemory, PrefaultedMemoryOfAnySizeIsResidentZeroedAndShared) {
    for (const ByteCount size : {ByteCount{1}, 2 * mib - 1, 2 * mib, 4 * mib + 1}) {
        const SharedMemory ours = SharedMemory::create("test", size, SharedMemory::Pages::prefaulted);
        const ByteSpan bytes = ours.bytes();
        ASSERT_GE(bytes.size(), size);
        std::vector<unsigned char> resident(bytes.size() / page_size);
        ASSERT_EQ(::mincore(bytes.data(), bytes.size(), resident.data()), 0);
        EXPECT_EQ(std::ranges::count(resident, 0), 0) << size;
        EXPECT_EQ(bytes_text(bytes).find_first_not_of('\0'), std::string_view::npos) << size;

        const SharedMemory theirs = SharedMemory::open(Fd::copy_of(ours.fd()), SharedMemory::Access::read);
        bytes.back() = std::byte{7};
        EXPECT_EQ(theirs.bytes().size(), bytes.size());
        EXPECT_EQ(theirs.bytes().back(), std::byte{7});
    }
}

TEST(SharedMemory, ALargeMappingStartsWhereAHugePageCan) {
    const SharedMemory memory = SharedMemory::create("test", 3 * mib);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.bytes().data()) % (2 * mib), 0U);
}

}  // namespace
}  // namespace weir
