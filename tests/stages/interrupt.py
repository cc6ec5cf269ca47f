"""Run a chain in copies of the folder `start`, each time stopping it at a later point: interrupt.py kill|full ARGS...

`kill` sends SIGKILL just before the Nth change to a file. `full` makes writes fail past a size, as a full disk does.
The runs are forks, so that the libraries load once.
"""

import itertools
import os
import resource
import shutil
import signal
import sys

from webgpu_compile.cli.main import main


def kill_at_change(count):
    changes = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and next(changes) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def fill_disk(count):
    resource.setrlimit(resource.RLIMIT_FSIZE, (3**count, 3**count))


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    main(["-o", "warm-up", *sys.argv[2:]], standalone_mode=False)
    stop, step = {"kill": (kill_at_change, 3), "full": (fill_disk, 1)}[sys.argv[1]]
    for count in itertools.count(0, step):
        copy = shutil.copytree("start", f"stopped-{count:03}")
        if os.fork() == 0:
            os.chdir(copy)
            stop(count)
            main(sys.argv[2:])
        if os.wait()[1] == 0:
            break
