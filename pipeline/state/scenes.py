"""Giving scenes to arriving frames. The discoverer does it, since it sees all of a camera's."""

from collections.abc import Sequence

from sptnet.formats.context import Context
from sptnet.formats.scenes import Scenes
from sptnet.formats.times import to_seconds

from ..records import Observation, Source
from .store import Store


def with_scenes(
    observations: Sequence[Observation], store: Store, gap: float, in_order: bool
) -> list[Observation]:
    """Call it in the transaction that stores them. A source's boxes and replays get one scene.

    Unless they are `in_order`, as Kafka's partitions are not, they are taken by their times.
    """
    frames: dict[tuple[str, Source], Context] = {}
    for seen in observations:
        camera, time = seen.result.get("camera"), seen.result.get("time")
        if camera and time and "scene" not in seen.result:
            frames[seen.result["id"], seen.source] = Context(camera, time=time)
    if not frames:
        return list(observations)
    order = frames if in_order else sorted(frames, key=lambda at: to_seconds(frames[at].time) or 0)
    scenes = Scenes(gap, store.get("scenes", []))
    names = {at: store.ledger.scene_of(*at) or scenes.assign(frames[at]).scene for at in order}
    store.set(scenes=scenes.state())
    return [
        seen._replace(result={**seen.result, "scene": scene})
        if (scene := names.get((seen.result["id"], seen.source)))
        else seen
        for seen in observations
    ]
