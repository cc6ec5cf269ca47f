"""A pytest plugin: Debian 12's lavapipe makes machine code in a hurry, since a test runs most shaders only once.

Mesa's own passes, which are where a driver takes liberties with arithmetic, stay as they are.
"""

import contextlib
import ctypes

OPTIONS = b"""pytest -fast-isel -pre-RA-sched=fast -instcombine-max-iterations=1 -enable-misched=false
    -disable-cgp -disable-lsr -disable-machine-licm -disable-machine-sink -disable-machine-cse
    -disable-block-placement -disable-branch-fold -disable-copyprop -disable-peephole -disable-early-taildup
    -disable-tail-duplicate""".split()


def pytest_configure():
    with contextlib.suppress(OSError):  # another system, with another driver
        llvm = ctypes.CDLL("libLLVM-15.so.1")
        llvm.LLVMParseCommandLineOptions(len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS), None)
