"""Which foreign keys can change a table's rows without the source logging it."""

from collections.abc import Callable
from dataclasses import replace

from tailrace.model.alteration import Alteration
from tailrace.model.errors import TableError
from tailrace.model.schema import Action, Cascade, TableName, TableSchema

Lookup = Callable[[TableName], TableSchema | None]


class UnknownParent(TableError):
    def __init__(self, table: TableName, parent: TableName) -> None:
        message = f"a foreign key cascades to it from {parent}, whose columns are not known"
        super().__init__(table, message, hint="reload the table")
        self.parent = parent


def _own_cascades(table: TableSchema) -> list[Cascade]:
    return [
        Cascade(key.name, table.name, key.columns, key.parent, key.parent_columns, (), *actions)
        for key in table.foreign_keys
        if (actions := (key.on_delete, key.on_update)) != (Action.NONE, Action.NONE)
    ]


def changes_cascades(alteration: Alteration, table: TableSchema) -> bool:
    """Whether `table`, as it is afterwards, may need its cascades worked out again.

    They change with a cascading foreign key of the table or of an ancestor, and with the name of
    an ancestor, or the names and places of its columns.
    """
    before, after = alteration.before, alteration.after
    names = (alteration.table, alteration.renamed_to)
    is_ancestor = any(cascade.parent in names for cascade in table.cascades)
    if not (is_ancestor or table.name in names):
        return False
    if before is None or after is None or _own_cascades(before) != _own_cascades(after):
        return True
    return is_ancestor and (before.name, before.column_names) != (after.name, after.column_names)


def cascades_of(table: TableSchema, lookup: Lookup) -> tuple[Cascade, ...]:
    """The table's own cascades, then its ancestors' with only the actions that reach it.

    Raises UnknownParent for an ancestor that `lookup` lacks.
    """

    def parent_of(cascade: Cascade) -> TableSchema:
        parent = table if cascade.parent == table.name else lookup(cascade.parent)
        if parent is None:
            raise UnknownParent(table.name, cascade.parent)
        return parent

    def own(child: TableSchema) -> list[Cascade]:
        return [_with_parent_columns(c, parent_of(c)) for c in _own_cascades(child)]

    found = {(table.name, cascade.name): cascade for cascade in own(table)}
    unexplored = list(found.values())
    while unexplored:
        lower = unexplored.pop()
        for upper in _own_cascades(parent_of(lower)):
            idle = replace(upper, on_delete=Action.NONE, on_update=Action.NONE)
            known = found.get((upper.child, upper.name), idle)
            widened = replace(
                known,
                on_delete=upper.on_delete if lower.follows(upper, True) else known.on_delete,
                on_update=upper.on_update if lower.follows(upper, False) else known.on_update,
            )
            if widened != known:
                widened = _with_parent_columns(widened, parent_of(widened))
                found[upper.child, upper.name] = widened
                unexplored.append(widened)
    return tuple(found.values())


def _with_parent_columns(cascade: Cascade, parent: TableSchema) -> Cascade:
    names = parent.column_names
    folded = [name.lower() for name in names]
    wanted = [name.lower() for name in cascade.parent_columns or parent.key]
    if not wanted or not set(folded).issuperset(wanted):
        message = f"the foreign key {cascade.name} names columns that {cascade.parent} lacks"
        raise TableError(cascade.child, message, hint="repair or drop that foreign key")
    indexes = tuple(map(folded.index, wanted))
    return replace(cascade, parent_columns=tuple(names[i] for i in indexes), parent_indexes=indexes)
