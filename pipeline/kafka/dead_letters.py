"""Dead letters: what could not be answered, with the reason and its source."""

from collections.abc import Sequence

from ..monitoring.metrics import DEAD_LETTERS
from ..records import Message
from .cluster import Cluster
from .publisher import Publisher, Record, TooLargeError


def send_dead_letters(
    cluster: Cluster, publisher: Publisher, rejected: Sequence[tuple[Message, str]]
) -> None:
    """Write each message with its reason."""
    letters = [_letter(cluster.topic("dead-letters"), *pair) for pair in rejected]
    try:
        publisher.publish(letters)
    except TooLargeError:
        for letter in letters:
            try:
                publisher.publish([letter])
            except TooLargeError:  # The headers still say where the bytes are.
                publisher.publish([letter._replace(value=None)])
    DEAD_LETTERS.inc(len(letters))


def _letter(destination: str, message: Message, reason: str) -> Record:
    topic, partition, offset, _ = message.source
    facts = {"reason": reason, "topic": topic, "partition": partition, "offset": offset}
    added = {f"sptnet.{name}": str(value).encode() for name, value in facts.items()}
    # A dead letter that was sent back to the images topic still has its old facts.
    kept = [header for header in message.headers if header[0] not in added]
    return Record(destination, message.id.encode(), message.data, [*kept, *added.items()])
