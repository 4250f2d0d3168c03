"""Becoming a stream's discoverer, without reusing an id or a version that was published."""

import logging
from dataclasses import replace

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.events import class_events
from sptnet.formats.errors import UserError

from ..state.discoverer import Discoverer
from ..state.edits import Edit, Snapshot
from ..state.reader import read_state
from .catalog_log import CatalogLog, Claim

log = logging.getLogger(__name__)


def claim_stream(catalog_log: CatalogLog, discoverer: Discoverer, take_over: bool) -> Claim:
    model = discoverer.model.id
    with read_state(discoverer.folder) as stored:
        state, own_epoch, lineage = stored.get("state"), stored.get("epoch", 0), stored.lineage
        versions = {used: stored.load_catalog(used).version for used in lineage.models}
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
                f"This stream has gone on with model {latest}, and {discoverer.folder} has not. "
                "Switch it to that model, then add --take-over."
            )
        return latest if ahead else None

    if (model_ahead() or foreign) and not take_over:
        raise UserError(
            f"This stream already has a discoverer, and {discoverer.folder} is not its state "
            "or is an old copy of it. To replace that discoverer, add --take-over."
        )
    # Running workers remember a claim that the topic may have lost.
    epoch = max(held.epoch if held else 0, own_epoch) + 1
    claim = Claim(epoch, state, lineage.live, lineage.models[0])
    catalog_log.write_claim(claim)
    require_claim(catalog_log, claim)
    discoverer.set_meta(epoch=epoch)
    # Read only now: whatever the last holder wrote before this claim counts, and nothing after.
    if model_ahead():
        published = Catalog.from_bytes(catalog_log.snapshots[model].data)
        discoverer.edit(lambda snapshot: _continue_from(published, snapshot))
    return claim


def require_claim(catalog_log: CatalogLog, claim: Claim) -> None:
    if catalog_log.claim != claim:
        raise UserError("Another discoverer has taken over this stream, so this one stops.")


def _continue_from(published: Catalog, snapshot: Snapshot) -> Edit:
    """Take on the stream's classes, and repeat every answer that may have been revised since."""
    log.warning("Taking over from catalog version %d", published.version)
    own = snapshot.catalog
    # Ids that this state gave out and the stream never saw stay used up.
    unseen = range(published.next_id, own.next_id)
    catalog = replace(
        published,
        version=max(published.version, own.version) + 1,
        aliases={**published.aliases, **dict.fromkeys(unseen, NOVEL)},
        next_id=max(published.next_id, own.next_id),
        counted_key=own.counted_key,
    )
    # The last holder may have died between publishing a catalog and publishing its events.
    events, class_ids = class_events(own, catalog), catalog.live_ids(snapshot.samples.class_ids)
    meta = {"doubted_through": catalog.version - 1}
    return Edit(snapshot, catalog, class_ids, events, meta=meta, revise_all=True)
