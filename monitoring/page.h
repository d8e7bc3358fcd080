#pragma once

#include <span>
#include <string_view>

namespace weir {

struct PageFile {
    std::string_view path;
    std::string_view content_type;
    std::string_view text;
};

/// The status page, from the folder `page`.
std::span<const PageFile> page_files();

}  // namespace weir
