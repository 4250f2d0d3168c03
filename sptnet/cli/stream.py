"""The commands that run a stream and feed it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sptnet.cli.options import (
    DeviceOption,
    Host,
    KafkaOptions,
    Model,
    Port,
    Token,
    TopicPrefix,
    setting,
)
from sptnet.formats.errors import UserError
from sptnet.pipeline.settings import Role, StreamSettings

_DEFAULT = StreamSettings()


def stream(
    model: Model,
    state: Annotated[
        Path | None, setting("state", "Where the stream keeps what it learns.")
    ] = None,
    folder: Annotated[Path | None, setting("folder", "Read the files in this folder.")] = None,
    watch: Annotated[bool, setting("watch", "Keep reading files as they appear.")] = False,
    kafka: Annotated[str | None, setting("kafka", "Read from Kafka at HOST:PORT.")] = None,
    role: Annotated[Role, setting("role", "On Kafka: many workers, one discoverer.")] = Role.ALL,
    topic_prefix: TopicPrefix = "sptnet",
    kafka_options: KafkaOptions = None,
    take_over: Annotated[
        bool, setting("take-over", "Replace the stream's discoverer, as after a restore.")
    ] = False,
    device: DeviceOption = _DEFAULT.device,
    host: Host = _DEFAULT.host,
    port: Port = None,
    token: Token = None,
    rediscover_images: Annotated[
        int, setting("rediscover-images", "Re-discover after at least this many images.", min=1)
    ] = _DEFAULT.rediscover_images,
    rediscover_seconds: Annotated[
        float, setting("rediscover-seconds", "In a live stream, also after this long.", min=0.1)
    ] = _DEFAULT.rediscover_seconds,
    ledger_rows: Annotated[
        int, setting("ledger-rows", "How many images' labels are kept.", min=1)
    ] = _DEFAULT.ledger_rows,
    stored_images: Annotated[
        int, setting("stored-images", "Small copies kept for review. 0 stores none.", min=0)
    ] = _DEFAULT.stored_images,
    stored_images_per_class: Annotated[
        int, setting("stored-images-per-class", "Small copies kept of one class.", min=1)
    ] = _DEFAULT.stored_images_per_class,
) -> None:
    """Label images as they come, and discover new classes among them."""
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.pipeline import service

    if (folder is None) == (kafka is None):
        raise UserError("Give either --folder FOLDER or --kafka HOST:PORT.")
    opened = ModelFolder.open(model)
    settings = StreamSettings(
        device=device,
        rediscover_images=rediscover_images,
        rediscover_seconds=rediscover_seconds,
        ledger_rows=ledger_rows,
        stored_images=stored_images,
        stored_images_per_class=stored_images_per_class,
        host=host,
        port=port,
        token=token,
    )
    stop = service.stop_on_signals()
    if kafka is not None:
        from sptnet.pipeline.kafka.cluster import Cluster

        cluster = Cluster.configure(kafka, topic_prefix, kafka_options)
        service.stream_kafka(opened, state, cluster, role, take_over, settings, stop)
    elif folder is not None:
        if state is None or role != Role.ALL:
            raise UserError("--folder needs --state DIR, and takes no --role.")
        service.stream_folder(opened, state, folder, watch, settings, sys.stdout, stop)
        if stop.is_set() and not watch:
            sys.exit("Stopped early. The same command carries on from here.")


def send(
    folder: Annotated[Path, typer.Argument(help="Its files are sent in name order.")],
    kafka: Annotated[str, setting("kafka", "The broker, as HOST:PORT.")],
    rate: Annotated[float | None, typer.Option(help="At most this many a second.", min=0)] = None,
    topic_prefix: TopicPrefix = "sptnet",
    kafka_options: KafkaOptions = None,
) -> None:
    """Send a folder of images to a stream on Kafka."""
    from sptnet.pipeline.kafka.cluster import Cluster
    from sptnet.pipeline.kafka.send import send_folder

    send_folder(folder, Cluster.configure(kafka, topic_prefix, kafka_options), rate)
