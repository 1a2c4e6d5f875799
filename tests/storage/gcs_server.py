"""The part of Google Cloud Storage's XML API that prep uses, as its reference describes it, and a token service.

The emulators of GCS speak only its JSON API.
"""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

from flaky_proxy import LoopbackServer


class GcsServer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.buckets, self.public, self.tokens, self.lock = {}, set(), set(), threading.Lock()
        self.issued, self.revoked, self.cache_control = 0, False, {}


def _etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def _error(status, code):
    return status, f"<?xml version='1.0' encoding='UTF-8'?><Error><Code>{code}</Code></Error>".encode(), {}


def _listing(objects, query):
    """A reply may hold fewer objects than were asked for, as here."""
    assert query["list-type"] == "2"
    after = base64.b64decode(query.get("continuation-token", "")).decode() or query.get("start-after", "")
    keys = sorted(key for key in objects if key.startswith(query.get("prefix", "")) and key > after)
    page, written = keys[:600], quote if query.get("encoding-type") == "url" else escape
    parts = [
        f"<Contents><Key>{written(key)}</Key><Generation>1</Generation><ETag>{escape(_etag(objects[key]))}</ETag>"
        f"<LastModified>2026-01-01T00:00:00.000Z</LastModified><Size>{len(objects[key])}</Size></Contents>"
        for key in page
    ]
    parts.append(f"<IsTruncated>{str(page != keys).lower()}</IsTruncated>")
    if page != keys:
        parts.append(f"<NextContinuationToken>{base64.b64encode(page[-1].encode()).decode()}</NextContinuationToken>")
    root = "<ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>"
    return 200, f"{root}{''.join(parts)}</ListBucketResult>".encode(), {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, data, headers = self.token(body) if self.path == "/token" else self.answer(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = serve

    def token(self, body):
        if self.server.revoked or not {"assertion", "subject_token"} & dict(parse_qsl(body.decode())).keys():
            return 400, b'{"error": "invalid_grant", "error_description": "The key was deleted."}', {}
        self.server.issued += 1
        self.server.tokens.add(token := f"token-{self.server.issued}")
        return 200, json.dumps({"access_token": token, "expires_in": 3600}).encode(), {}

    def answer(self, body):
        url, token = urlsplit(self.path), self.headers.get("Authorization", "").removeprefix("Bearer ")
        bucket, _, key = map(unquote, url.path[1:].partition("/"))
        if token and token not in self.server.tokens:
            return _error(401, "AuthenticationRequired")
        if (objects := self.server.buckets.get(bucket)) is None:
            return _error(404, "NoSuchBucket")
        if not token and not (bucket in self.server.public and self.command in ("GET", "HEAD")):
            return _error(403, "AccessDenied")
        if not key:
            return _listing(objects, dict(parse_qsl(url.query)))
        if self.command == "PUT":
            if self.headers.get("x-goog-if-generation-match") == "0" and key in objects:
                return _error(412, "PreconditionFailed")
            if source := self.headers.get("x-goog-copy-source"):
                if (body := objects.get(unquote(source.lstrip("/").partition("/")[2]))) is None:
                    return _error(404, "NoSuchKey")
            else:
                self.server.cache_control[key] = self.headers.get("Cache-Control")
            objects[key] = body
            return 200, b"", {"ETag": _etag(body), "x-goog-generation": 1}
        if key not in objects:
            return _error(404, "NoSuchKey")
        if self.command == "DELETE":
            del objects[key]
            return 204, b"", {}
        data = objects[key]
        headers = {"ETag": _etag(data), "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT", "x-goog-generation": 1}
        if not (wanted := self.headers.get("Range")):
            return 200, data, headers
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        if first >= len(data):
            return _error(416, "InvalidRange")
        part = data[first : last + 1]
        return 206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}
