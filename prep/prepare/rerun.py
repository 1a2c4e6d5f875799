"""A job on an output that is published already, and that it is not told to change."""

from dataclasses import replace

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import hash_classes
from prep.format.manifest import to_json
from prep.prepare.commit.output import Published, sizes
from prep.prepare.plan.changes import changed_input, check_files, other_layout
from prep.prepare.plan.plan import BY_FILES, fingerprint, save_inputs
from prep.prepare.plan.resolve import inputs_of
from prep.prepare.plan.scan import as_saved
from prep.prepare.plan.survey import Packed
from prep.prepare.plan.update import Update
from prep.sources.layout import Layout


def is_damaged(published: Published) -> bool:
    """Whether a file that the job can make again is missing or cut off. Raises if only an update can mend it."""
    present, manifest = sizes(published.folder), published.manifest
    lost = [shard.name for shard in manifest.shards if not published.is_whole(shard, present)]
    unrepeatable = manifest.recipe.get("deterministic") is False
    if published.plan.updated or unrepeatable or manifest.format_version == 1:
        if lost:
            raise PrepError(
                f"{published.folder.uri}/{lost[0]} is missing or damaged. Pass --update, which converts the lost "
                "rows again as a new version."
            )
        return False
    needed = [
        *(names.of_plan(manifest.plan, copy) for copy in names.COPIES),
        *(names.receipt(s.name) for s in manifest.shards),
    ]
    return bool(lost) or not all(name in present for name in needed)


def is_current(packed: Packed, published: list[Published]) -> bool:
    """Whether the listing alone shows that these were built from the input as it is. Raises if it shows otherwise."""
    stated, given = packed.input.layout, packed.input.classes
    if (glance := packed.glance(as_saved(stated))) and all(own.plan.glance == glance for own in published):
        return True
    for own in published:
        plan = own.plan
        if not plan.content.startswith(BY_FILES):
            return False
        check_files(own.folder, plan, packed.inputs)
        now, ignored = as_saved(stated), {"allow", *["splits"] * bool(stated.splits)}
        if any(plan.recipe["layout"].get(name) != now.get(name) for name in {*now, *(plan.asked or ())} - ignored):
            raise other_layout(own.folder, plan, stated)
        if given and own.manifest.has_class_names and hash_classes(given) != plan.classes:
            raise changed_input(own.folder, "--classes-from gives another class list")
    return True


def note_inputs(update: Update) -> None:
    """Where files have changed and no row has, as when a table is saved again, remember them as they are now."""
    for name, earlier in update.earlier.items():
        folder, plan = earlier.published.folder, earlier.published.plan
        if update.scanned and update.fresh is not None:
            inputs = inputs_of(update.scanned.splits[name], update.packed, update.scanned.reading.layout)
        elif update.packed and update.difference:
            inputs = update.packed.inputs
        else:
            continue
        layout = as_saved(update.input.layout)
        same_flags = update.asked == plan.asked or not (update.asked.keys() & {"exclude", "layout", "splits", "allow"})
        if plan.format_version == 1 or (fingerprint(inputs) == plan.inputs and same_flags):
            continue
        first = 1 + max(int(part.split("-")[1]) for part in plan.input_parts)
        glance = update.packed.glance(as_saved(Layout().adding(update.job))) if update.packed else ""
        parts = save_inputs(folder, plan.id, inputs, first)
        recipe = plan.recipe | {"layout": layout}
        noted = replace(plan, recipe=recipe, inputs=fingerprint(inputs), input_parts=parts, glance=glance, updated=True)
        noted = replace(noted, asked=update.asked, erased=update.erased)
        for place in (names.of_plan(plan.id, names.PLAN), names.PLAN):
            folder.put(place, to_json(noted))
        folder.delete(plan.input_parts)
