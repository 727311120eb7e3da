"""Reading several sources at once, so that none waits for another."""

import threading
from collections.abc import Sequence

from rgbt_deploy.prediction.camera import Camera
from rgbt_deploy.sources.base import FramePair, log

_POLL = 0.1  # a stop from a signal handler wakes nobody


class Turns:
    """A thread reads each source. Its pair waits in a queue, where a live source's newer one takes its place."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self.errors: list[Exception] = []
        self._cameras = cameras
        self._waiting: dict[Camera, FramePair] = {}  # in the order of their turns
        self._reading = len(cameras)
        self._news = threading.Condition()
        self._threads = [
            threading.Thread(target=self._read, args=(camera,), name=f"rgbt-{camera.name}", daemon=True)
            for camera in cameras
        ]
        for thread in self._threads:
            thread.start()

    def give_up(self, camera: Camera, error: Exception) -> None:
        """The others go on."""
        error.args = (f"{camera.name}: {error}",)
        log.error("%s", error)
        self.errors.append(error)
        camera.source.stop()
        with self._news:
            self._waiting.pop(camera, None)

    def _read(self, camera: Camera) -> None:
        source = camera.source
        try:
            for pair in source:
                with self._news:
                    while camera in self._waiting and not (source.live or source.stopped):
                        self._news.wait(_POLL)
                    if not source.stopped:
                        if camera in self._waiting:
                            source.overtaken += 1
                        self._waiting[camera] = pair
                        self._news.notify_all()
        except Exception as error:
            with self._news:
                while camera in self._waiting:  # its last good pair
                    self._news.wait(_POLL)
            self.give_up(camera, error)
        finally:
            with self._news:
                self._reading -= 1
                self._news.notify_all()

    def take(self, most: int) -> list[tuple[Camera, FramePair]]:
        """The pairs that have waited longest. None are left once every source has ended."""
        with self._news:
            while self._reading and not self._waiting:
                self._news.wait(_POLL)
            taken = [(camera, self._waiting.pop(camera)) for camera in list(self._waiting)[:most]]
            self._news.notify_all()
        return taken

    def close(self) -> None:
        for camera in self._cameras:
            camera.source.stop()
        with self._news:
            self._waiting.clear()
            self._news.notify_all()
        for thread in self._threads:
            thread.join()
