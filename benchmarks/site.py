"""Eight rigs of local streams on one engine, while two are killed and restarted: python -m benchmarks.site MODEL

Each rig is a process that serves two MJPEG streams, whose frames say which rig they are of.
"""

import argparse
import math
import multiprocessing
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import psutil

from rgbt_deploy import RGBTEngine, detect, source_for
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.probe import probe_frames

RIGS = 8
RESTARTED = (0, 1)
RATE = 15
DOWN_SECONDS = 10
MARK = 30  # grey levels from one rig's mark to the next


def serve(rig: int, port: int) -> None:
    parts = {}
    for path, frame in zip(("/rgb", "/ir"), probe_frames((240, 320), seed=rig)):
        frame[:16, :16] = MARK * rig
        data = cv2.imencode(".jpg", frame)[1].tobytes()
        parts[path] = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(data), data)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                while True:
                    time.sleep(1 / RATE - time.time() % (1 / RATE))
                    self.wfile.write(parts[self.path])

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


class Server:
    def __init__(self, rig: int) -> None:
        self.rig = rig
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.process = None

    def set_running(self, running: bool) -> None:
        if running and not self.process:
            self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(self.rig, self.port))
            self.process.start()
        elif self.process and not running:
            self.process.kill()
            self.process.join()
            self.process = None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--json")
    given = parser.parse_args()

    servers = [Server(rig) for rig in range(RIGS)]
    shares = Counter()
    longest_wait = Counter()
    last_result = {}
    megabytes = []  # at each minute
    misnamed = 0
    with RGBTEngine(given.model) as engine, ExitStack() as stack:
        sources = {}
        for server in servers:
            server.set_running(True)
            stack.callback(server.set_running, False)
            urls = (f"http://127.0.0.1:{server.port}/{sensor}" for sensor in ("rgb", "ir"))
            sources[str(server.rig)] = stack.enter_context(source_for(engine, *urls, timeout=math.inf))
        started = time.monotonic()
        for result in detect(engine, sources, track=True):
            seconds = time.monotonic() - started
            for rig in RESTARTED:  # each is down once a minute
                servers[rig].set_running(not 0 < seconds % 60 - 20 * (rig + 1) < DOWN_SECONDS)
            marks = [round(frame[4:12, 4:12].mean() / MARK) for frame in result.pair if frame is not None]
            misnamed += any(mark != int(result.camera) for mark in marks)
            shares[result.camera] += 1
            waited = seconds - last_result.get(result.camera, seconds)
            longest_wait[result.camera] = max(longest_wait[result.camera], round(waited, 2))
            last_result[result.camera] = seconds
            if seconds > 60 * (len(megabytes) + 1):
                megabytes.append(round(psutil.Process().memory_info().rss / 1e6, 1))
            if len(megabytes) == given.minutes:
                break

    results = {
        "results": dict(sorted(shares.items())),
        "longest_wait_seconds": dict(sorted(longest_wait.items())),
        "megabytes_each_minute": megabytes,
        "under_another_rigs_name": misnamed,
    }
    for name, value in results.items():
        print(name, value)
    if given.json:
        write_json(given.json, results)


if __name__ == "__main__":
    main()
