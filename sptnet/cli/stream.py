"""The commands that run a stream and feed it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sptnet.cli.options import (
    AllowLinks,
    CameraFrom,
    DeviceOption,
    Host,
    KafkaOptions,
    MetadataFile,
    MinConfidence,
    Model,
    Port,
    SceneGap,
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
    folder: Annotated[str | None, setting("folder", "Read this folder, or s3:// prefix.")] = None,
    watch: Annotated[bool, setting("watch", "Keep reading files as they appear.")] = False,
    metadata: MetadataFile = None,
    min_confidence: MinConfidence = None,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = _DEFAULT.scene_gap,
    allow_links: AllowLinks = None,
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
    from sptnet.formats.listing import ContextOptions, to_place
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.pipeline import service

    if (folder is None) == (kafka is None):
        raise UserError("Give either --folder FOLDER or --kafka HOST:PORT.")
    options = ContextOptions(metadata, min_confidence, camera_from, scene_gap)
    if kafka is not None and (metadata or camera_from):
        raise UserError(
            "On Kafka, context comes in headers. Give --metadata and --camera-from to send."
        )
    opened = ModelFolder.open(model)
    settings = StreamSettings(
        device=device,
        rediscover_images=rediscover_images,
        rediscover_seconds=rediscover_seconds,
        ledger_rows=ledger_rows,
        stored_images=stored_images,
        stored_images_per_class=stored_images_per_class,
        scene_gap=scene_gap,
        allow_links=tuple(allow_links or ()),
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
        place = to_place(folder)
        service.stream_folder(opened, state, place, options, watch, settings, sys.stdout, stop)
        if stop.is_set() and not watch:
            sys.exit("Stopped early. The same command carries on from here.")


def send(
    kafka: Annotated[str, setting("kafka", "The broker, as HOST:PORT.")],
    folder: Annotated[
        str | None,
        typer.Argument(help="A folder or s3:// prefix. By default, the images of --metadata."),
    ] = None,
    metadata: MetadataFile = None,
    min_confidence: MinConfidence = None,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = _DEFAULT.scene_gap,
    rate: Annotated[float | None, typer.Option(help="At most this many a second.", min=0)] = None,
    topic_prefix: TopicPrefix = "sptnet",
    kafka_options: KafkaOptions = None,
) -> None:
    """Send images to a stream on Kafka, in name order. Links are sent as links."""
    from sptnet.formats.listing import ContextOptions, to_place
    from sptnet.pipeline.kafka.cluster import Cluster
    from sptnet.pipeline.kafka.send import send_folder

    options = ContextOptions(metadata, min_confidence, camera_from, scene_gap)
    cluster = Cluster.configure(kafka, topic_prefix, kafka_options)
    send_folder(to_place(folder) if folder else None, cluster, rate, options)
