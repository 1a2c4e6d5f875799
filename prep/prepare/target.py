"""One data set under way: its plan, taken up or newly made, and the shards that it has so far."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import hash_classes
from prep.format.manifest import FORMAT_VERSION, checksum, read_if_sound, read_json, to_json
from prep.format.shard import Receipt
from prep.format.versions import newest_number
from prep.kernels import Recipe
from prep.prepare.commit.budget import Budget
from prep.prepare.commit.output import Output, clear, mark_incomplete
from prep.prepare.context import Context
from prep.prepare.plan.changes import check_columns, check_input, check_recipe
from prep.prepare.plan.merges import Pieces
from prep.prepare.plan.plan import Plan, fingerprint, save_inputs, versions
from prep.prepare.plan.scan import Scanner, Split
from prep.prepare.work import claim, table_bytes
from prep.sources.samples import Samples
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, sizes_in

_EXAMPLES = 128


@dataclass
class Target:
    name: str
    """In the output's root."""
    plan: Plan
    context: Context
    classes: list[str] | None
    budget: Budget
    pieces: Pieces = field(default_factory=Pieces)
    shards: list[str] = field(default_factory=list)
    """The names of all that it is to have, as far as they are known."""
    built: dict[str, Receipt] = field(default_factory=dict)
    samples: int = 0
    """That its shards must account for."""
    input_bytes: int = 0
    next_shard: int = 0

    @property
    def receipts(self) -> list[Receipt]:
        return [self.built[name] for name in sorted(self.shards, key=names.shard_number)]

    def new_shard(self) -> str:
        """Adds the name of one more."""
        self.shards.append(names.shard(self.plan.id, self.next_shard))
        self.next_shard += 1
        return self.shards[-1]


def check_plan(split: Split, plan: Plan) -> None:
    """Raise unless the plan is this job's."""
    output = split.context.output
    check_recipe(output, plan.recipe, split.recipe)
    inputs = split.result.inputs if split.result and plan.format_version == 1 else split.inputs
    check_input(output, plan, inputs, split.content, split.recipe["layout"])
    if plan.content:
        check_columns(output, plan.columns, split.context.columns)


def unfinished_plan(split: Split, replacing: bool) -> Plan | None:
    """The plan to go on with where nothing is published. A job that is `replacing` takes only one that fits."""
    output = split.context.output
    try:
        if plan := read_json(output, names.PLAN, Plan):
            check_plan(split, plan)
            if plan.format_version < FORMAT_VERSION:
                raise PrepError(f"An older prep began {output.uri}. Finish it with that one, or pass --overwrite.")
            if not replacing or (plan.versions == versions() and all(map(output.stat, plan.input_parts))):
                return plan
    except PrepError:
        if not (replacing or stopped_empty(output)):
            raise
    return None


def note_if_empty(target: Target) -> None:
    """For a job that stops with an error. If it has made no row, one with other settings or input may begin again."""
    if not (target.budget.converted or any(own.shard.rows for own in target.built.values())):
        with suppress(PrepError):  # The job's own error says more.
            open_folder(target.context.output.uri, FIRST_CONTACT).put(_empty_note(target.plan), b"")


def stopped_empty(output: Folder) -> bool:
    """Whether the job that began this data set has stopped without a row, so that nothing is lost by clearing it."""
    plan = read_if_sound(output, names.PLAN, Plan)
    return bool(plan and output.stat(_empty_note(plan)))


def _empty_note(plan: Plan) -> str:
    return names.plan_part(plan.id, "empty", 0)


def new_plan(output: Output, split: Split, hidden: bool, asked: Recipe, glance: str) -> Plan:
    """Its id is in the names of its files, and so must differ from those of the versions before it."""
    context, inputs, salt = split.context, fingerprint(split.inputs), list[object]()
    if hidden:  # Two jobs may be building from two states of the input.
        salt = [output.number, inputs, split.earlier]
    elif output.number and sizes_in(context.output, f"{names.STATE}/builds"):
        salt = [output.number]
    layout = context.source.name
    recipe = split.recipe | {"layout": {n: v for n, v in split.recipe["layout"].items() if n != "allow"}}
    key = [FORMAT_VERSION, context.versions, recipe, layout, context.columns, split.content, *salt]
    return Plan(
        format_version=FORMAT_VERSION,
        id=checksum(to_json(key))[:8],
        recipe=split.recipe,
        layout=layout,
        versions=context.versions,
        columns=context.columns,
        input=context.input.uri,
        content=split.content,
        inputs=inputs,
        input_parts=[],
        asked=asked,
        classes=hash_classes(split.classes),
        glance=glance,
        updated=bool(split.earlier),
    )


def begin(scanner: Scanner, split: Split, plan: Plan, hidden: bool, replacing: bool) -> tuple[Plan, Context]:
    """Store the plan, if it is new. A data set that is built in place takes the folder first."""
    output, folder, work = scanner.output, split.context.output, split.context.work
    if not split.by_files:
        work = scanner.work(plan.id, plan.inputs, split.name)
    claim(work, [plan.id])
    if not hidden:
        if plan.input_parts:
            folder.delete([_empty_note(plan)])
        elif (replacing or stopped_empty(folder)) and any(map(folder.stat, names.COPIES)):
            if newest_number(output.root) > output.number:
                raise PrepError(f"{folder.uri} has been published since this job began.")
            clear(folder)
        mark_incomplete(folder)
    if not plan.input_parts:
        plan = replace(plan, input_parts=save_inputs(folder, plan.id, split.inputs))
        if not hidden and not folder.put(names.PLAN, to_json(plan), replace=False):  # A twin of this job was quicker.
            plan = unfinished_plan(split, replacing=False) or plan
    folder.put(names.of_plan(plan.id, names.PLAN), to_json(plan))
    if split.parts is not None:
        folder.put(names.plan_part(plan.id, "parts", 0), split.parts.tobytes())
    return plan, replace(split.context, work=work, hidden=hidden, versions=plan.versions)


def save_examples(target: Target, samples: Samples) -> None:
    """A few samples of its first shard or piece, whose sources the report shows beside their rows."""
    some = replace(samples.slice(0, _EXAMPLES), passthrough={}, fields={}, positions=None)
    target.context.output.put(names.plan_part(target.plan.id, "examples", 0), table_bytes(some.to_arrow()))


def note_shard_count(target: Target) -> None:
    """For `inspect`, which tells how far an unfinished job has come."""
    if target.shards:
        target.context.output.put(names.plan_part(target.plan.id, "shards", 0), to_json(len(target.shards)))
