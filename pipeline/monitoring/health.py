"""Whether each loop of this process is moving, and can reach its broker."""

import time

from .metrics import BROKER_REACHABLE, LAST_PROGRESS

# Longer than two tries at an image that hangs the decoder.
STUCK_AFTER_SECONDS = 180
# Longer than a rebalance that waits for a dead worker.
STALLED_AFTER_SECONDS = 60


class LoopHealth:
    def __init__(self, role: str) -> None:
        self.role = role
        self._obstacle: str | None = "starting"
        self._last_beat = self._last_progress = time.monotonic()

    def alive(self) -> None:
        """Note that the loop still turns, if only to wait for the broker."""
        self._last_beat = time.monotonic()

    def progressed(self) -> None:
        """Note that the loop finished some work, or found none."""
        self._last_beat = self._last_progress = time.monotonic()
        LAST_PROGRESS.labels(self.role).set_to_current_time()

    def started(self) -> None:
        self._obstacle = None
        self.progressed()

    def broker_answered(self, answered: bool) -> None:
        BROKER_REACHABLE.labels(self.role).set(answered)
        self.set_obstacle(None if answered else "cannot reach Kafka")

    def set_obstacle(self, obstacle: str | None) -> None:
        self._obstacle = obstacle

    def sickness(self) -> str | None:
        """Say what a restart might cure."""
        silence = time.monotonic() - self._last_beat
        return f"{self.role}: stuck for {silence:.0f} s" if silence > STUCK_AFTER_SECONDS else None

    def obstacle(self) -> str | None:
        """Say why the loop cannot work now."""
        if sickness := self.sickness():
            return sickness
        if self._obstacle:
            return f"{self.role}: {self._obstacle}"
        idle = time.monotonic() - self._last_progress
        return f"{self.role}: stalled for {idle:.0f} s" if idle > STALLED_AFTER_SECONDS else None
