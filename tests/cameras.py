"""Stand-ins for cameras: scripted captures, video files, and a stream on the loopback interface."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np

SIZE = (96, 128)


def numbered(number, colour=True):
    """A frame that shows its number in blocks, which survive compression."""
    bits = np.array([[255 * (number >> bit & 1) for bit in range(16)]], np.uint8)
    frame = cv2.resize(bits, SIZE[::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) if colour else frame


def number_of(frame):
    return sum(int(frame[48, 8 * bit + 4].mean() > 127) << bit for bit in range(16))


def write_video(path, rate, count, codec="MJPG"):
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*codec), rate, SIZE[::-1])
    for number in range(count):
        writer.write(numbered(number))
    writer.release()
    return path


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class Camera:
    """Gives numbered frames until `mode` says otherwise: "frozen", "stalled" or "unplugged". Call it to open it."""

    def __init__(self, colour=True, period=0.01, size=SIZE):
        self.colour, self.period, self.size = colour, period, size
        self.mode, self.number, self.opened, self.released = "ok", 0, 0, 0

    def __call__(self):
        self.opened += 1
        return self

    def read(self):
        time.sleep(self.period)
        wait_until(lambda: self.mode != "stalled")
        if self.mode == "unplugged":
            return False, None
        self.number += self.mode == "ok"
        return True, cv2.resize(numbered(self.number, self.colour), self.size[::-1])

    def release(self):
        self.released += 1


@contextmanager
def mjpeg_server(frames_per_connection=10**9):
    """Yields the host and port of a network camera, and a list that grows with each connection."""
    connections = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            connections.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            try:
                for number in range(frames_per_connection):
                    data = cv2.imencode(".jpg", numbered(number))[1].tobytes()
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
                    self.wfile.write(head.encode() + data + b"\r\n")
                    time.sleep(0.01)
            except OSError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", connections
        finally:
            server.shutdown()
