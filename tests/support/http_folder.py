"""An HTTP server on loopback for a folder, with index pages and ranges, which can drop connections."""

import io
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_head(self):
        self.fault = self.server.fault(self.command, self.path)
        if self.fault == "silent":
            return None
        path, asked = Path(self.translate_path(self.path)), self.headers.get("Range")
        if asked is None or not path.is_file():
            return super().send_head()
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", asked).groups())
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        self.server.sent.append((self.path, len(body)))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return io.BytesIO(body)

    def copyfile(self, source, sink):
        body = source.read()
        sink.write(body[: len(body) // 2] if self.fault == "cut" else body)


@contextmanager
def serve(folder, fault=lambda method, path: None, sent=None):
    """Gives its URL. `fault` may answer "silent", to close without a word, or "cut", to stop half-way.

    The path and the size of each range that it sends are added to `sent`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.fault = fault
        server.sent = [] if sent is None else sent
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
