"""Four processes, joined by gloo on the loopback interface, that run functions on request."""

import datetime
import multiprocessing.connection
import os

import torch
import torch.distributed as dist

from fp8attn import _library

#: The members of the group of each size. The smaller ones do not start at rank 0.
GROUPS = {2: [1, 3], 3: [1, 2, 3], 4: [0, 1, 2, 3]}
WORLD = 4


def _serve(rank, store, connection, compiling):
    def compile_once(*arguments, compile_artifact=_library.compile_artifact):
        """The first rank to need a kernel leaves it in the cache for the others."""
        with compiling:
            return compile_artifact(*arguments)

    _library.compile_artifact = compile_once
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", f"file://{store}", timeout, WORLD, rank)
    groups = {size: dist.new_group(members, timeout) for size, members in GROUPS.items()}
    while True:
        function, size, arguments = connection.recv()
        try:
            connection.send((function(groups[size], **arguments), None))
        except Exception as error:
            connection.send((None, error))


class Ranks:
    def __init__(self, directory):
        self.directory, self.starts, self.processes = directory, 0, []

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "torch._dynamo"])
        self.starts += 1
        store, self.compiling = self.directory / f"store{self.starts}", context.Lock()
        self.connections, theirs = zip(*(context.Pipe() for _ in range(WORLD)), strict=True)
        for rank, connection in enumerate(theirs):
            arguments = rank, store, connection, self.compiling
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()

    def stop(self):
        while self.processes:
            self.processes.pop().kill()

    def run(self, function, size, **arguments):
        """What ``function(group, **arguments)`` returns on each of `size` ranks."""
        if not self.processes:
            self._start()
        members = [self.connections[rank] for rank in GROUPS[size]]
        for connection in members:
            connection.send((function, size, arguments))
        results = {}
        while waiting := [connection for connection in members if connection not in results]:
            for connection in multiprocessing.connection.wait(waiting):
                results[connection], error = connection.recv()
                if error:
                    # The others may be waiting for this rank.
                    self.stop()
                    raise error
        return [results[connection] for connection in members]
