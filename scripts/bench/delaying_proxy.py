"""Puts a loopback server at a distance: `python -m scripts.bench.delaying_proxy <port> <its port> <ms>`.

Bytes are late but not slowed, as on a wide link. It uses threads, because an event loop's timers are
rounded up to a whole millisecond.
"""

import contextlib
import queue
import socket
import sys
import threading
import time

_HOST = "127.0.0.1"
_CHUNK_BYTES = 2**20


def _receive(sender, under_way, delay):
    with contextlib.suppress(OSError):
        while chunk := sender.recv(_CHUNK_BYTES):
            under_way.put((time.perf_counter() + delay, chunk))
    under_way.put(None)


def _deliver(under_way, receiver):
    with contextlib.suppress(OSError):
        for due, chunk in iter(under_way.get, None):
            if (early := due - time.perf_counter()) > 0:
                time.sleep(early)
            receiver.sendall(chunk)
        receiver.shutdown(socket.SHUT_WR)


def serve_forever(port, server_port, round_trip_ms):
    listener = socket.create_server((_HOST, port))
    print("listening", flush=True)
    while True:
        ends = listener.accept()[0], socket.create_connection((_HOST, server_port))
        for sender, receiver in (ends, ends[::-1]):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            under_way = queue.SimpleQueue()
            threading.Thread(target=_receive, args=(sender, under_way, round_trip_ms / 2000)).start()
            threading.Thread(target=_deliver, args=(under_way, receiver)).start()


if __name__ == "__main__":
    serve_forever(*map(int, sys.argv[1:]))
