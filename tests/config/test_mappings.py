import json

import pytest

from tailrace.config.filters import Filter
from tailrace.config.load import Flags, load_task, locate_task
from tailrace.mapping.selection import Selection
from tests.config.tasks import load, refusal
from tests.mapping.rules import add, define_key, retype
from tests.mapping.rules import rule as transform


def select(schema, table, action="include", table_type=None, **keys):
    locator = {"schema-name": schema, "table-name": table, "table-type": table_type}
    return {"rule-type": "selection", "rule-action": action, "object-locator": locator} | keys


def split(table="orders", **parallel_load):
    return {
        "rule-type": "table-settings",
        "object-locator": {"schema-name": "shop", "table-name": table},
        "parallel-load": parallel_load,
        "lob-settings": {"mode": "limited", "bulk-max-size": 16},
    }


def filtered(*conditions, action="include"):
    conditions = [{"filter-operator": operator} | keys for operator, keys in conditions]
    only = {"filter-type": "source", "column-name": " id ", "filter-conditions": conditions}
    return select("a", "b", action, filters=[only])


def selection(*rules, ignore_case=False):
    return Selection(load(TableMappings={"rules": rules}).mappings, ignore_case)


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("a%", "a", "ba"),
        ("a_b", "aXb", "ab"),
        ("a[_]b", "a_b", "aXb"),
        ("t[a-c]", "tb", "td"),
        ("a.b*?", "a.b*?", "a.bcd"),
        ("a[b", "a[b", "ab"),
        ("Orders", "Orders", "orders"),
        ("%a" * 25 + "b", "a" * 60 + "b", "a" * 64),
    ],
)
def test_wildcards(pattern, matches, misses):
    tables = selection(select("shop", pattern))
    assert tables.selects("shop", matches)
    assert not tables.selects("shop", misses)


def test_exclude_wins_and_explicit_is_literal():
    tables = selection(
        select(" shop ", "tmp% ", "exclude"),
        select("shop", "%", table_type="all", filters=[]),
        select("crm", "a_b", "explicit"),
    )
    assert tables.selects("shop", "v", is_view=True) and tables.selects("crm", "a_b")
    assert not tables.selects("shop", "tmp1")
    assert not tables.selects("shop", "tmp1", is_view=True)
    assert not tables.selects("crm", "aXb")
    assert not tables.selects("crm", "a_b", is_view=True)


def test_internal_schemas_must_be_named():
    tables = selection(select("%", "%"), select("awsdms_control", "%"))
    schemas = ("shop", "mysql", "sys", "tailrace_control", "awsdms_control")
    assert [s for s in schemas if tables.selects(s, "t")] == ["shop", "awsdms_control"]


def test_default_is_exactly_the_source_database():
    tables = Selection(load(SourceEndpoint="mysql://u@db/a_%25[b]").mappings, False)
    assert [s for s in ("a_%[b]", "aX%[b]", "a_[b]", "a_%b") if tables.selects(s, "t")] == [
        "a_%[b]"
    ]


def test_order_and_segments_follow_the_servers_case():
    rules = (
        select("shop", "%"),
        select("shop", "orders", **{"load-order": "7"}),
        split(type="partitions-range", columns=["id"], boundaries=[[2**64 - 1]]),
    )
    tables = selection(*rules, ignore_case=True)
    assert (tables.load_order("SHOP", "Orders"), tables.load_order("shop", "other")) == (7, 0)
    parallel = tables.parallel_load("SHOP", "Orders")
    assert (parallel.type, parallel.boundaries) == ("ranges", (("18446744073709551615",),))
    assert selection(*rules).parallel_load("SHOP", "Orders") is None


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"rule-type": "post-processing"}, "rules[1]: post-processing rules are not supported"),
        ({"rule-type": "selektion"}, "rule-type should be"),
        (filtered(("eq", {"value": 1}), action="exclude"), "an exclude rule takes no filters"),
        (filtered(), "filters[0].filter-conditions"),
        (filtered(("like", {"value": 1})), "filter-operator: should be 'eq'"),
        (filtered(("between", {"start-value": 1})), "between needs end-value"),
        (filtered(("null", {"value": 1})), "null takes no value"),
        (filtered(("null", {}), ("noteq", {"value": 1})), "noteq must be the only condition"),
        (select("a", "b", **{"load-ordr": 1}), "did you mean load-order?"),
        (select("a", "b", **{"rule-id": 1}), "rule-id 1 is used twice"),
        (select("a", ""), "object-locator.table-name: missing"),
        (split("%", type="none"), "without %"),
        (split(type="partitions-list"), "needs partitions"),
        (split(type="partitions-list", partitions=["p0", "P0"]), "listed twice"),
        (split(type="ranges", columns=["a", "b"], boundaries=[[1]]), "one value per column"),
        (split(type="ranges", columns=list("abcdefghijk"), boundaries=[[1] * 11]), "at most 10"),
        (
            split(type="ranges", columns=["a"], boundaries=[[1]], segment_names=["x"]),
            "one name more",
        ),
    ],
)
def test_bad_rule_says_why(rule, says):
    assert says in refusal(selection, select("shop", "%", **{"rule-id": "1"}), rule)


def test_filter_operands_are_text():
    rule = filtered(
        ("ste", {"value": 2**64, "start-value": ""}),
        ("eq", {"value": ""}),
        ("between", {"value": None, "start-value": " a", "end-value": "b"}),
        ("NULL", {"value": ""}),
    )
    only = Filter.model_validate(rule["filters"][0])
    assert only.column_name == "id"
    assert [(c.filter_operator, c.operands) for c in only.filter_conditions] == [
        ("lte", ("18446744073709551616",)),
        ("eq", ("",)),
        ("between", (" a", "b")),
        ("null", ()),
    ]


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (transform("renam", "t", "c"), "rules[1].rule-action: should be 'rename'"),
        (transform("rename", "t", "c"), "needs a value or an expression"),
        (transform("remove-column", "t"), "needs a column-name"),
        (transform("remove-column", "t", on="table"), "needs rule-target column"),
        (transform("rename", "t", "c", expression="$other"), "a name must not vary"),
        (transform("data-masking-digits-mask", "t", "c", value="ab"), "one printable"),
        (retype("t", "c", "numeric"), "needs a precision"),
        (retype("t", "c", "map"), "data-type.type: should be"),
        (define_key("shop", "%", "id"), "without %"),
        (add("t", "c", "$a +"), "rules[1].expression: SQLite rejects it"),
        (add("t", "c", "max($a)"), "misuse of aggregate"),
        (add("t", "c", "load_extension('x')"), "not authorized"),
        (add("t", "c", "readfile('x')"), "no such function"),
        (add("t", "c", "(SELECT 1)"), "should be one expression"),
        (add("t", "c", "1), (2"), "should be one expression"),
        (add("t", "c", "$AR_H_NOPE"), "is not one of"),
    ],
)
def test_bad_transformation_says_why(rule, says):
    assert says in refusal(selection, select("shop", "%"), rule)


def test_ids_rank_as_numbers_and_idle_rules_warn():
    blanks = {"old_value": None, "data_type": {"type": "", "scale": ""}, "filters": []}
    rules = [transform("convert-lowercase", "t", "c", rule_id=n, **blanks) for n in ("", "10", 9)]
    task = load(TableMappings={"rules": [select("a", "%"), *rules, {"rule-type": "validation"}]})
    assert [r.label for r in task.mappings.transformations] == ["rule 9", "rule 10", "rules[1]"]
    assert any("validation rules have no effect" in warning for warning in task.warnings)


def test_tasks_made_of_flags_are_named_for_their_share():
    def located(*rules):
        flags = Flags(
            source="mysql://u@localhost/shop",
            target="file:///lake",
            table_mappings=json.dumps({"rules": rules}),
        )
        assert load_task(None, flags).name == locate_task(None, flags).name
        return locate_task(None, flags).name

    everything = select("shop", "%")
    assert located(everything) == located(everything, select("crm", "%"))
    shares = [filtered(("eq", {"value": n})) for n in (1, 2)]
    shares += [split(type="partitions-list", partitions=[name]) for name in "ab"]
    assert len({located(everything), *(located(everything, share) for share in shares)}) == 5
