#include "transport/protocol/manners.h"

#include <poll.h>

namespace weir::mesh {

void say_goodbye(Mesh& mesh, Timeout patience, const std::function<void()>& take_news) {
    const Instant end = patience ? now() + *patience : never;
    mesh.leave();
    for (mesh.poll(); !mesh.has_left() && now() < end; mesh.poll()) {
        take_news();
        if (!mesh.has_left() && mesh.prepare_to_sleep()) {
            pollfd item{mesh.fd(), POLLIN, 0};
            ::poll(&item, 1, 2);
        }
    }
}

}  // namespace weir::mesh
