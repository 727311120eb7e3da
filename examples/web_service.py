"""One engine behind a threaded web server.

python examples/web_service.py best.engine --port 8000
curl -F rgb=@visible.jpg -F ir=@thermal.png http://127.0.0.1:8000/

It listens on this machine only and has no authentication: put a proxy in front of it before sharing it.
"""

import argparse
import json
from email.parser import BytesParser
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rgbt_deploy import InputError, RGBTEngine
from rgbt_deploy.frames.images import decode_image

MAX_BODY = 32 << 20


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # of connections that wait to be accepted; the usual 5 resets the rest of a burst


def make_server(engine: RGBTEngine, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > MAX_BODY:
                return self.reply(413, {"error": f"Send a Content-Length of at most {MAX_BODY}."})
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            form = BytesParser(policy=HTTP).parsebytes(head + self.rfile.read(int(length)))
            files: dict[Any, Any] = {
                part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
                for part in form.iter_parts()
            }
            try:
                if unknown := files.keys() - {"rgb", "ir"}:  # or a misnamed frame would count as a failed sensor
                    raise InputError(f"There is no field {unknown.pop()}. Send rgb and ir.")
                rgb, ir = (decode_image(files[name] or b"", name) if name in files else None for name in ("rgb", "ir"))
                self.reply(200, {"detections": engine.infer(rgb, ir).to_list()})  # safe from any thread
            except InputError as error:  # the caller's fault, unlike a GPUError
                self.reply(400, {"error": str(error)})

        def reply(self, status: int, value: dict[str, Any]) -> None:
            body = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return Server(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--rig")
    options = parser.parse_args()

    with RGBTEngine(options.weights, rig=options.rig) as engine, make_server(engine, options.port) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
