// A character device that reads like an AXI-Stream card-to-host node of the XDMA driver, through CUSE.
//
//   xdma-node NAME TIMEOUT_MS
//
// Packets come on standard input, each after its length as a u32. A length of 0 is an engine error.

#define FUSE_USE_VERSION 31

#include <cuse_lowlevel.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { descriptor_size = 4096, tick_ms = 10 };

static int timeout_ms;
static atomic_bool is_open;
static uint32_t packet_left;

// Returns 0, or the errno that ends the read.
static int take(fuse_req_t request, void* into, size_t size, int* waited_ms) {
    for (size_t got = 0; got < size;) {
        struct pollfd input = {STDIN_FILENO, POLLIN, 0};
        if (poll(&input, 1, tick_ms) == 1) {
            const ssize_t result = read(STDIN_FILENO, (char*)into + got, size - got);
            if (result <= 0) {
                _exit(0);
            }
            got += (size_t)result;
        } else if (got == 0 && (fuse_req_interrupted(request) ||
                                (timeout_ms != 0 && (*waited_ms += tick_ms) >= timeout_ms))) {
            return ETIMEDOUT;
        }
    }
    return 0;
}

// Each page is a descriptor, which the end of a packet closes. The read ends when all are closed, and reports
// the sum of their lengths, or nothing at all if it fails.
static void on_read(fuse_req_t request, size_t size, off_t offset, struct fuse_file_info* file) {
    (void)offset;
    (void)file;
    char* buffer = calloc(1, size);
    size_t sum = 0;
    int waited_ms = 0;
    int error = size % 64 == 0 ? 0 : EINVAL;
    for (size_t at = 0; at < size && error == 0; at += descriptor_size) {
        if (packet_left == 0) {
            error = take(request, &packet_left, sizeof packet_left, &waited_ms);
            error = error == 0 && packet_left == 0 ? EIO : error;
        }
        const size_t room = size - at < descriptor_size ? size - at : descriptor_size;
        const size_t length = packet_left < room ? packet_left : room;
        if (error == 0 && (error = take(request, buffer + at, length, &waited_ms)) == 0) {
            packet_left -= (uint32_t)length;
            sum += length;
        }
    }
    if (error != 0) {
        fuse_reply_err(request, error);
    } else {
        fuse_reply_buf(request, buffer, sum);
    }
    free(buffer);
}

static void on_open(fuse_req_t request, struct fuse_file_info* file) {
    if (atomic_exchange(&is_open, 1)) {
        fuse_reply_err(request, EBUSY);
    } else {
        fuse_reply_open(request, file);
    }
}

static void on_release(fuse_req_t request, struct fuse_file_info* file) {
    (void)file;
    is_open = 0;
    fuse_reply_err(request, 0);
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fputs("usage: xdma-node NAME TIMEOUT_MS\n", stderr);
        return 2;
    }
    timeout_ms = atoi(argv[2]);
    char name[128];
    snprintf(name, sizeof name, "DEVNAME=%s", argv[1]);
    const char* details[] = {name};
    const struct cuse_info info = {.dev_info_argc = 1, .dev_info_argv = details};
    const struct cuse_lowlevel_ops operations = {.open = on_open, .read = on_read, .release = on_release};
    char* arguments[] = {argv[0], "-f"};
    return cuse_lowlevel_main(2, arguments, &info, &operations, NULL);
}
