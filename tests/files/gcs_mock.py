"""One bucket of Google Cloud Storage's JSON API, in memory: `python gcs_mock.py PORT`."""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

objects = {}


class Bucket(BaseHTTPRequestHandler):
    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def described(self, name):
        content = objects[name]
        about = {"bucket": "bucket", "name": name, "generation": "1", "updated": "2024-01-02T00:00:00Z"}
        return about | {"size": str(len(content)), "etag": hashlib.md5(content).hexdigest()}

    def answer(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        name = unquote(url.path.partition("/o/")[2])
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.command == "POST":
            name = query.get("name") or json.loads(body)["name"]
            return self.reply({}, Location=f"http://127.0.0.1:{self.server.server_port}/upload/o/{quote(name)}")
        if self.command == "PUT":
            objects[name] = body
        if url.path.endswith("/o"):
            names = [name for name in sorted(objects) if name.startswith(query.get("prefix", ""))]
            return self.reply({"items": list(map(self.described, names))})
        if name not in objects:
            return self.reply({}, 404) if name else self.reply({"name": "bucket"})
        return self.reply(objects[name] if query.get("alt") == "media" else self.described(name))

    do_GET = do_POST = do_PUT = answer


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Bucket).serve_forever()
