"""Kills a process at a chosen instruction, with ptrace."""

import ctypes
import os
import platform
import signal
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
SINGLESTEP, SYSCALL, SEIZE, INTERRUPT, GET_SYSCALL_INFO = 9, 24, 0x4206, 0x4207, 0x420E
TRACESYSGOOD, ENTRY, EXIT = 1, 1, 2
READ, PPOLL, RECVMMSG = {"x86_64": (0, 271, 299), "aarch64": (63, 73, 243)}[platform.machine()]


class Traced:
    """Holds a process still. Leaving the `with` kills it where it then stands."""

    def __init__(self, pid):
        self.pid = pid
        self._request(SEIZE, data=TRACESYSGOOD)
        self._run(INTERRUPT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGKILL)
        # Its parent hears of the death only after we have.
        os.waitpid(self.pid, 0)

    def _request(self, request, address=0, data=0):
        assert LIBC.ptrace(request, self.pid, address, data) >= 0, os.strerror(ctypes.get_errno())

    def _run(self, request):
        self._request(request)
        assert os.WIFSTOPPED(os.waitpid(self.pid, 0)[1])

    def run_until(self, number, has_returned=lambda result: True):
        """Lets it run until a system call of that number is about to return a result that we wait for."""
        info = ctypes.create_string_buffer(88)
        call = None
        while True:
            self._run(SYSCALL)
            self._request(GET_SYSCALL_INFO, len(info), ctypes.addressof(info))
            stop, value = struct.unpack_from("B23xq", info)
            if stop == EXIT and call == number and has_returned(value):
                return
            call = value if stop == ENTRY else None

    def step(self, instructions):
        for _ in range(instructions):
            self._run(SINGLESTEP)
