"""Which images a worker sends a thumbnail of."""

import time

from sptnet.inference.results import Answer

_FIRST_OF_A_CLASS = 50
_LATER_ONE_IN = 10
_SURE = 0.9
# More would replace all the stored ones within minutes, and bound the discoverer's rate.
_DOUBTFUL_A_SECOND = 200


class ThumbnailPolicy:
    """A reviewer needs every novel and doubtful image, and only a sample of the others.

    After a `burst` of doubtful images, those above a steady rate are sampled too.
    """

    def __init__(self, burst: int) -> None:
        self._burst = burst
        self._allowance, self._refilled_at = float(burst), time.monotonic()

    def keeps(self, given: Answer, count_of_class: int) -> bool:
        if given["class_id"] is None:
            return True
        if count_of_class <= _FIRST_OF_A_CLASS or count_of_class % _LATER_ONE_IN == 0:
            return True
        return (given["confidence"] or 0) < _SURE and self._take_allowance()

    def _take_allowance(self) -> bool:
        now = time.monotonic()
        refill, self._refilled_at = _DOUBTFUL_A_SECOND * (now - self._refilled_at), now
        self._allowance = min(self._burst, self._allowance + refill)
        self._allowance -= (is_allowed := self._allowance >= 1)
        return is_allowed
