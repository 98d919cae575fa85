"""A web server for data, which honours ranges and can cut a download short."""

import contextlib
import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tgz_of(folder):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(folder, folder.name)
    return archive.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        data = self.server.files.get(self.path[1:])
        if data is None:
            self.send_error(404)
            return
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        resumed = self.headers.get("If-Range") == tag
        start = int(self.headers["Range"][6:-1]) if resumed else 0
        self.server.starts.append(start)
        self.send_response(206 if resumed else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.wfile.write(data[start:][: self.server.cuts.pop(0) if self.server.cuts else None])


@contextlib.contextmanager
def serving(files):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.starts, server.cuts = files, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
