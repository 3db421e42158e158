"""Reading every section of the store, and every entry of the node cache, afresh."""

from dataclasses import dataclass

from langgraph_tigris._errors import UNREADABLE, DamagedObjectError, MissingObjectError
from langgraph_tigris._format import items, pack_keys
from langgraph_tigris._format.packs import Part
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, Op
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import gather, one
from langgraph_tigris._reports import Problem, VerifyReport
from langgraph_tigris._store import merge, node_cache
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan, steadily
from langgraph_tigris._store.pack import Pack


@dataclass
class ItemVerification:
    ctx: Context
    repair: bool
    report: VerifyReport
    skips: Skips

    def run(self) -> Op[None]:
        scan = ItemScan(self.ctx, self.ctx.keys.prefix + pack_keys.ITEMS)
        while batch := (yield from scan.batch(4)):
            yield from gather(self.skips.attempt(each.folder, steadily(each, self._namespace)) for each in batch)
        for root in (self.ctx.keys.prefix + area for area in (*self.ctx.view.item_folders, items.CACHE)):
            pager = Pager(root)
            while page := (yield from pager.next()):
                keys = (meta.key for meta in page if meta.key.endswith(items.SUFFIX))
                yield from gather((self.skips.attempt(key, self._item(root, key)) for key in keys), WIDTH)

    def _item(self, root: str, key: str) -> Op[None]:
        self.report.items += 1
        try:
            if body := (yield from one(Get(key))):
                node_cache.open_item(self.ctx, key, key[len(root) : -len(items.SUFFIX)], body.data)
        except DamagedObjectError:
            detail = "The item cannot be read. Restore it, or put it again or delete it and then upgrade."
            self.report.problems.append(Problem("damaged", key, None, detail))

    def _namespace(self, listing: ItemListing) -> Op[None]:
        errors = dict(zip(listing.active, (yield from gather(map(_check, listing.active), WIDTH)), strict=True))
        whole = ItemListing(self.ctx, listing.folder, [pack for pack, error in errors.items() if not error])
        damaged = [pack for pack, error in errors.items() if isinstance(error, DamagedObjectError)]
        if damaged and self.repair:
            yield from merge.merge(listing, damaged, salvage=True)
        self.report.items += sum(1 for _ in whole.all_live(self.ctx.clock()))
        self.skips.reasons.update(
            (pack.key, str(error)) for pack, error in errors.items() if error and pack not in damaged
        )
        detail = "The rest of it was kept." if self.repair else "Restore it, or repair to keep the rest of it."
        self.report.problems += [
            Problem("damaged", pack.key, None, f"Store items in it cannot be read. {detail}", self.repair)
            for pack in damaged
        ]


def _check(pack: Pack) -> Op[Exception | None]:
    try:
        yield from pack.fetch_head(with_directory=True)
        yield from pack.fetch_all()
        yield from pack.fetch([(Part.QUANTIZED, 0)], cache=False)
        pack.raw((Part.QUANTIZED, 0))
        for _ in pack.records():
            pass
    except MissingObjectError:
        raise
    except UNREADABLE as error:
        return error
    return None
