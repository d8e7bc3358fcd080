// A USB board, as a FunctionFS function: usb-gadget MOUNT bulk|fx3|ft232h|ft2232h|ft601
//
// It takes orders on standard input, each a letter, a 32-bit length and that many bytes:
//   T  sends them, and ends the transfer with a short or an empty packet
//   B  sends them, with no empty packet after a full one
//   O  sends them as T does, with an FTDI chip's overrun flag
//   S  stalls the endpoint
// It writes a byte to standard output once it can be plugged in, and after each order. Where the host departs
// from the chip's protocol, it says so on standard error and ends, which unplugs it.
//
// Vendor request 0xB0 reads and 0xB1 writes 64 bytes of registers, which start at address 0x10000.

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/usb/functionfs.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { packet = 512, longest_order = 1 << 20, first_register = 0x10000 };

static bool ftdi, ft601;
static int control, data_in, commands;
/// The FTDI chips send nothing before the host has set them up.
static atomic_bool flowing;
static atomic_int latency_ms = 16;
static uint8_t registers[64] = {0x78, 0x56, 0x34, 0x12};

static uint8_t descriptors[512];
static size_t described;

static void describe(const void* bytes, size_t size) {
    memcpy(descriptors + described, bytes, size);
    described += size;
}

/// `directions` has an I or an O for each bulk endpoint.
static void describe_interface(uint8_t number, const char* directions, uint16_t packet_size) {
    static uint8_t endpoints;
    endpoints = number == 0 ? 0 : endpoints;
    const struct usb_interface_descriptor interface = {.bLength = USB_DT_INTERFACE_SIZE,
                                                       .bDescriptorType = USB_DT_INTERFACE,
                                                       .bInterfaceNumber = number,
                                                       .bNumEndpoints = strlen(directions),
                                                       .bInterfaceClass = USB_CLASS_VENDOR_SPEC};
    describe(&interface, sizeof interface);
    for (; *directions != 0; ++directions) {
        const struct usb_endpoint_descriptor_no_audio endpoint = {
            .bLength = USB_DT_ENDPOINT_SIZE,
            .bDescriptorType = USB_DT_ENDPOINT,
            .bEndpointAddress = (*directions == 'I' ? USB_DIR_IN : USB_DIR_OUT) | ++endpoints,
            .bmAttributes = USB_ENDPOINT_XFER_BULK,
            .wMaxPacketSize = packet_size};
        describe(&endpoint, sizeof endpoint);
    }
}

/// dummy_hcd hands out its own addresses: IN 81, 86, 8b, 82 and OUT 02, 07, 0c, 01. So it takes four of each
/// to reach the FT601's 0x01 and 0x82.
static void create_endpoints(bool two_channels) {
    const char* first = ft601 ? "OOOOI" : "IO";
    const char* second = ft601 ? "III" : two_channels ? "IO" : NULL;
    const uint32_t count = 1 + strlen(first) + (second ? 1 + strlen(second) : 0);
    const uint32_t head[] = {FUNCTIONFS_DESCRIPTORS_MAGIC_V2, 0,
                             FUNCTIONFS_HAS_FS_DESC | FUNCTIONFS_HAS_HS_DESC | FUNCTIONFS_ALL_CTRL_RECIP,
                             count, count};
    describe(head, sizeof head);
    for (int size = 64; size <= packet; size *= 8) {
        describe_interface(0, first, size);
        if (second) {
            describe_interface(1, second, size);
        }
    }
    const uint32_t length = described;
    memcpy(descriptors + 4, &length, 4);
    const struct usb_functionfs_strings_head strings = {FUNCTIONFS_STRINGS_MAGIC, sizeof strings, 0, 0};
    control = open("ep0", O_RDWR);
    if (write(control, descriptors, described) < 0 || write(control, &strings, sizeof strings) < 0) {
        err(1, "cannot describe the function");
    }
    data_in = open(ft601 ? "ep8" : "ep1", O_RDWR);
    commands = ft601 ? open("ep4", O_RDWR) : -1;
}

static void follow_ftdi_setup(const struct usb_ctrlrequest* request) {
    enum { any = -1, steps = 7 };
    static const int order[steps][3] = {{0x00, 0, 1}, {0x09, any, 1}, {0x02, 0, 0x0101}, {0x0b, 0x00ff, 1},
                                        {0x00, 1, 1}, {0x00, 2, 1},   {0x0b, 0x40ff, 1}};
    static int step;
    if (request->bRequest == 0 && request->wValue == 0) {
        step = 0;
    }
    if (step == steps || request->bRequestType != 0x40 || request->wLength != 0 ||
        request->bRequest != order[step][0] || request->wIndex != order[step][2] ||
        (order[step][1] == any ? request->wValue < 1 || request->wValue > 255
                               : request->wValue != order[step][1])) {
        errx(1, "step %d of the set-up was request %#x, value %#x, index %#x", step, request->bRequest,
             request->wValue, request->wIndex);
    }
    if (order[step][1] == any) {
        latency_ms = request->wValue;
    }
    flowing = ++step == steps;
}

static void answer(const struct usb_ctrlrequest* request) {
    static const uint8_t configuration[152] = {[138] = 0, [139] = 2};
    const bool in = (request->bRequestType & USB_DIR_IN) != 0;
    const uint32_t offset = ((uint32_t)request->wIndex << 16 | request->wValue) - first_register;
    const bool is_register = offset < sizeof registers && request->wLength <= sizeof registers - offset;
    ssize_t result = 0;
    if (request->bRequestType == 0xc0 && request->bRequest == 0xb0 && is_register) {
        result = write(control, registers + offset, request->wLength);
    } else if (request->bRequestType == 0x40 && request->bRequest == 0xb1 && is_register) {
        result = read(control, registers + offset, request->wLength);
    } else if (ft601 && request->bRequest == 0xcf) {
        if (!in || request->wValue != 1 || request->wIndex != 0 || request->wLength != sizeof configuration) {
            errx(1, "the configuration may only be read, and whole");
        }
        result = write(control, configuration, sizeof configuration);
    } else if (ftdi && !in && request->bRequest < 0xb0) {
        follow_ftdi_setup(request);
        result = read(control, NULL, 0);
    } else {
        // Going the wrong way stalls the request.
        result = in ? read(control, NULL, 0) : write(control, NULL, 0);
    }
    (void)result;
}

static void* serve_control(void* unused) {
    for (;;) {
        struct usb_functionfs_event event;
        if (read(control, &event, sizeof event) == sizeof event && event.type == FUNCTIONFS_SETUP) {
            answer(&event.u.setup);
        }
    }
    return unused;
}

static void* serve_ft601_commands(void* unused) {
    enum { stop = 0, stream = 2, flush = 3 };
    int before = -1;
    bool flushed = false;
    for (uint8_t command[packet];;) {
        const ssize_t size = read(commands, command, sizeof command);
        if (size < 0) {
            continue;
        }
        static const uint8_t zeros[8];
        uint32_t length = 0;
        memcpy(&length, command + 8, 4);
        const int action = command[5];
        const bool in_order = action == stop || (before == stop && action == flush) ||
                              (before == stop && action == stream && flushed && length != 0);
        if (size != 20 || command[4] != 0x82 || !in_order || memcmp(command + 6, zeros, 2) != 0 ||
            memcmp(command + 12, zeros, 8) != 0) {
            errx(1, "command %d of %zd bytes for endpoint %#x, after command %d", action, size, command[4],
                 before);
        }
        flushed = action == flush || (flushed && action == stop);
        flowing = action == stream;
        before = action;
    }
    return unused;
}

static void send_packets(const uint8_t* bytes, size_t size) {
    while (!flowing) {
        usleep(1000);
    }
    // The kernel needs contiguous memory for each write.
    enum { most = 128 * packet };
    do {
        const ssize_t sent = write(data_in, bytes, size < most ? size : most);
        if (sent < 0 && errno != ESHUTDOWN) {
            err(1, "cannot send");
        }
        if (sent < 0) {
            return;
        }
        bytes += sent;
        size -= sent;
    } while (size != 0);
}

static void send_with_status(const uint8_t* bytes, size_t size, bool overrun) {
    static uint8_t packets[2 * longest_order];
    size_t filled = 0;
    do {
        const size_t part = size < packet - 2 ? size : packet - 2;
        packets[filled] = 0x32;
        packets[filled + 1] = overrun && filled == 0 ? 0x62 : 0x60;
        memcpy(packets + filled + 2, bytes, part);
        filled += 2 + part;
        bytes += part;
        size -= part;
    } while (size != 0);
    send_packets(packets, filled);
}

static void obey(int order, const uint8_t* bytes, size_t size) {
    if (order == 'S') {
        // Going the wrong way stalls it, once the host has taken what was sent.
        while (read(data_in, &order, 1) < 0 && errno == EAGAIN) {
            usleep(1000);
        }
    } else if (ftdi) {
        send_with_status(bytes, size, order == 'O');
    } else {
        send_packets(bytes, size);
        if (order == 'T' && size != 0 && size % packet == 0) {
            send_packets(bytes, 0);
        }
    }
}

int main(int argc, char** argv) {
    if (argc != 3 || chdir(argv[1]) != 0) {
        errx(2, "usage: usb-gadget MOUNT CHIP");
    }
    ftdi = strstr(argv[2], "232h") != NULL;
    ft601 = strcmp(argv[2], "ft601") == 0;
    flowing = !ftdi && !ft601;
    create_endpoints(strcmp(argv[2], "ft2232h") == 0);
    pthread_t thread;
    pthread_create(&thread, NULL, serve_control, NULL);
    if (ft601) {
        pthread_create(&thread, NULL, serve_ft601_commands, NULL);
    }
    setbuf(stdin, NULL);
    static uint8_t bytes[longest_order];
    while (write(STDOUT_FILENO, ".", 1) == 1) {
        struct pollfd orders = {STDIN_FILENO, POLLIN, 0};
        while (ftdi && poll(&orders, 1, latency_ms) == 0) {
            if (flowing) {
                send_with_status(bytes, 0, false);
            }
        }
        const int order = getchar();
        uint32_t size = 0;
        if (fread(&size, 4, 1, stdin) != 1 || size > sizeof bytes || fread(bytes, 1, size, stdin) != size) {
            break;
        }
        obey(order, bytes, size);
    }
    return 0;
}
