"""Runs `lrkit` commands in forks of one process that has already done the slow imports.

A recipe runs some 25 commands, and on tiny data they spend most of their time importing torch.
Each command still gets a process of its own, but no standard input.
"""

import gc
import importlib
import json
import os
import select
import socket
import sys

OUTPUTS = [1, 2]
SLOW_TO_IMPORT = [
    "lrkit.cli.main", "lrkit.features.extract", "lrkit.decoding.tune", "lrkit.tasks.recognition",
    "matplotlib.figure", "torch._dynamo", "torch.utils.tensorboard",
]  # fmt: skip


def call(address, *arguments):
    """Stand in for `lrkit`: hand over the arguments, directory, environment and outputs."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], OUTPUTS)
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        sys.exit(int(server.makefile().read() or 1))


def serve(descriptor):
    """Answer calls on an inherited socket, one at a time, until standard input is closed."""
    import multiprocessing  # here, so that `call` starts quickly

    warm_up()
    gc.freeze()  # or each fork would copy all of this memory, to collect garbage in it
    listener = socket.socket(fileno=int(descriptor))
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            fork = multiprocessing.get_context("fork").Process(target=run, args=[caller])
            fork.start()
            fork.join()
            caller.sendall(b"%d" % fork.exitcode)
    os._exit(0)  # unloading torch would take a second


def warm_up():
    """Nothing here may start a thread, since a fork would not have it."""
    import numba

    for name in SLOW_TO_IMPORT:
        importlib.import_module(name)
    numba.njit(lambda: 0)()
    os.fsync = lambda descriptor: None  # as in conftest.py


def run(caller):
    """Take the caller's place, and run its command."""
    for stream, given in zip(OUTPUTS, socket.recv_fds(caller, 1, len(OUTPUTS))[1], strict=True):
        os.dup2(given, stream)
        os.close(given)
    arguments, directory, environment = json.loads(caller.makefile().readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["lrkit", *arguments]
    from lrkit.cli.main import main

    main()


if __name__ == "__main__":
    {"call": call, "serve": serve}[sys.argv[1]](*sys.argv[2:])
