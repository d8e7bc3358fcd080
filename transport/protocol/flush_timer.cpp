#include "transport/protocol/flush_timer.h"

#include <poll.h>

namespace weir::transport::protocol {

void say_goodbye(SessionEndpoint& mesh, Timeout patience, const std::function<void()>& take_event) {
    const Instant end = patience ? now() + *patience : never;
    mesh.leave();
    for (mesh.poll(); !mesh.has_left() && now() < end; mesh.poll()) {
        take_event();
        if (!mesh.has_left() && mesh.prepare_to_sleep()) {
            pollfd item{mesh.fd(), POLLIN, 0};
            ::poll(&item, 1, 2);
        }
    }
}

}  // namespace weir::transport::protocol
