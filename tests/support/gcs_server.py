"""Serves the Cloud Storage emulator from memory on a free loopback port, and prints its address."""

from functools import partial
from http.server import HTTPServer

from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage


class Server(HTTPServer):
    request_queue_size = 256  # Parallel readers overflow the default of 5, and then wait a second each.


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), partial(RequestHandler, Storage(use_memory_fs=True)))
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
