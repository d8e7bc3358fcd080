#include "monitoring/page.h"

#include <array>

namespace weir {
namespace {

constexpr std::string_view html =
#include "status_html.inc"
    ;
constexpr std::string_view css =
#include "status_css.inc"
    ;
constexpr std::string_view script =
#include "status_js.inc"
    ;

constexpr std::array files{PageFile{"/", "text/html; charset=utf-8", html},
                           PageFile{"/status.css", "text/css; charset=utf-8", css},
                           PageFile{"/status.js", "text/javascript; charset=utf-8", script}};

}  // namespace

std::span<const PageFile> page_files() {
    return files;
}

}  // namespace weir
