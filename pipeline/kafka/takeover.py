"""Becoming a stream's discoverer, without reusing an id or a version that was published."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.rediscover import ClassEvent
from sptnet.formats.errors import UserError

from ..state.discoverer import Discoverer
from .catalog_log import CatalogLog, Claim

log = logging.getLogger(__name__)


def claim_stream(catalog_log: CatalogLog, discoverer: Discoverer, take_over: bool) -> Claim:
    model, store = discoverer.model.id, discoverer.store
    with discoverer.lock:
        state, own_epoch = store.get("state"), store.get("epoch", 0)
        versions = {used: store.load_catalog(used).version for used in store.lineage.models}
    catalog_log.catch_up()
    held = catalog_log.claim
    if held and not versions.keys() & held.models:
        raise UserError(
            f"This stream runs model {held.models[0]}, and this state belongs to model {model}. "
            "Use the stream's model, or another --topic-prefix."
        )
    foreign = held is not None and held.state not in (None, state)

    def model_ahead() -> str | None:
        """Return the model of the stream's latest catalog, if this state did not write that."""
        snapshots = catalog_log.snapshots
        latest = max(snapshots, key=lambda name: snapshots[name].version, default=None)
        ahead = latest and (foreign or snapshots[latest].version > versions.get(latest, 0))
        if ahead and latest != model:
            raise UserError(
                f"This stream has gone on with model {latest}, and {store.folder} has not. "
                "Switch it to that model, then add --take-over."
            )
        return latest if ahead else None

    if (model_ahead() or foreign) and not take_over:
        raise UserError(
            f"This stream already has a discoverer, and {store.folder} is not its state "
            "or is an old copy of it. To replace that discoverer, add --take-over."
        )
    # Running workers remember a claim that the topic may have lost.
    epoch = max(held.epoch if held else 0, own_epoch) + 1
    claim = Claim(epoch, state, store.lineage.live, store.lineage.models[0])
    catalog_log.write_claim(claim)
    require_claim(catalog_log, claim)
    with discoverer.lock, store.transaction():
        store.set("epoch", epoch)
    # Read only now: whatever the last holder wrote before this claim counts, and nothing after.
    if model_ahead():
        _continue_from(Catalog.from_bytes(catalog_log.snapshots[model].data), discoverer)
    return claim


def require_claim(catalog_log: CatalogLog, claim: Claim) -> None:
    if catalog_log.claim != claim:
        raise UserError("Another discoverer has taken over this stream, so this one stops.")


def _continue_from(published: Catalog, discoverer: Discoverer) -> None:
    """Take on the stream's classes, and repeat every answer that may have been revised since."""
    log.warning("Taking over from catalog version %d", published.version)
    with discoverer.changing():
        own, samples = discoverer.catalog, discoverer.memory.snapshot()
        version = max(published.version, own.version) + 1
        # Ids that this state gave out and the stream never saw stay used up.
        unseen = range(published.next_id, own.next_id)
        catalog = replace(
            published,
            version=version,
            aliases={**published.aliases, **dict.fromkeys(unseen, NOVEL)},
            next_id=max(published.next_id, own.next_id),
            counted_key=own.counted_key,
        )
        class_ids = np.append(catalog.ids, NOVEL)[catalog.positions(samples.class_ids)]
        discoverer.store.set("doubted_through", version - 1)
        events = [*_events_between(own, catalog)]
        discoverer.adopt(catalog, samples, class_ids, events, revise_all=True)


def _events_between(old: Catalog, new: Catalog) -> Iterator[ClassEvent]:
    """The last holder may have died between publishing a catalog and publishing its events."""
    names = {info.id: info.name for info in old.classes}
    for info in new.classes:
        if names.get(info.id) != info.name:
            yield ClassEvent("renamed" if info.id in names else "created", info.id, info.name)
    for class_id in sorted(new.aliases.keys() - old.aliases.keys()):
        name, survivor = names.get(class_id, ""), new.resolve(class_id)
        if survivor == NOVEL:
            yield ClassEvent("retired", class_id, name)
        else:
            yield ClassEvent("merged", class_id, name, survivor)
