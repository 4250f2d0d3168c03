"""Dead letters: what could not be answered, with the reason and its source."""

from sptnet.pipeline.kafka.cluster import Cluster
from sptnet.pipeline.kafka.publisher import Publisher, Record, TooLargeError
from sptnet.pipeline.metrics import DEAD_LETTERS
from sptnet.pipeline.records import Message


def send_dead_letter(cluster: Cluster, publisher: Publisher, message: Message, reason: str) -> None:
    topic, partition, offset, _ = message.source
    facts = {"reason": reason, "topic": topic, "partition": partition, "offset": offset}
    headers = message.headers + [(f"sptnet.{name}", str(facts[name]).encode()) for name in facts]
    letter = Record(cluster.topic("dead-letters"), message.id.encode(), message.data, headers)
    try:
        publisher.publish([letter])
    except TooLargeError:  # The headers still say where the bytes are.
        publisher.publish([letter._replace(value=None)])
    DEAD_LETTERS.inc()
