"""Generated requests, valid and not, against the test's own server."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

schemathesis = pytest.importorskip("schemathesis", reason="needs schemathesis")
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 15))
QUICK = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4)
)
TESTS = st.sampled_from(["==", "!=", "<", ">=", "in", "not in"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TESTS, inner, max_size=2), max_leaves=4
)
TIMES = st.none() | st.datetimes().map(str) | st.sampled_from(["2024-01-03", "2024", "1e9", "now", "", "01/02/2024"])
FEATURES = st.sampled_from(["plan", "minutes", "profile:*", "profile:day", "notes:text", ":", "profile@1:plan"])
KEYS = st.lists(st.integers(1, 3) | SCALARS, min_size=1, max_size=2)
LABELS = {"user_id": st.just(1) | VALUES, "ids": KEYS | VALUES, "time": st.just("2024-02-01") | TIMES | SCALARS}
JOINS = st.one_of(
    FEATURES,
    st.sampled_from(["user", "user@1", "user@r1", "profile@r1", "{", {"pool": "ids", "embedding": "user"}]),
    st.fixed_dictionaries(
        {"window": st.just("profile"), "by": st.just("user_id")},
        optional={"over": SCALARS, "key": SCALARS, "where": st.dictionaries(st.just("minutes"), VALUES)},
    ),
    st.dictionaries(st.sampled_from(["table", "calendar", "vectors", "name"]), VALUES, max_size=2),
)


def test_schemathesis_finds_no_server_error(api, world, churn):
    schema = schemathesis.openapi.from_url(f"{api.url}/openapi.json", timeout=600)
    headers = {"Authorization": f"Bearer {world.keys['growth']}"}
    operations = [result.ok() for result in schema.get_all_operations()]
    cases = [
        operation.as_strategy(generation_mode=mode) for operation in operations for mode in schemathesis.GenerationMode
    ]
    statuses = set()

    @settings(max_examples=EXAMPLES * len(operations), **QUICK)
    @given(st.one_of(cases), st.sampled_from(["user", "user@1", "tag", "notes:text", None]))
    def check(case, ref):
        if ref and case.path_parameters:
            case.path_parameters = {name: ref if name == "ref" else "churn" for name in case.path_parameters}
        reply = case.call(headers=headers, timeout=600)
        statuses.add(reply.status_code)
        assert reply.status_code < 500, case.as_curl_command()

    check()
    assert statuses >= {200, 404, 422}


@settings(max_examples=EXAMPLES * 11, **QUICK)
@given(
    st.one_of(
        st.tuples(
            st.sampled_from(["user", "tag", "notes:text"]).map("/v1/embeddings/{}/lookup".format),
            st.fixed_dictionaries({"keys": KEYS, "at": TIMES}),
        ),
        st.tuples(
            st.just("/v1/embeddings/user/neighbours"),
            st.fixed_dictionaries(
                {
                    "keys": st.just([1]),
                    "where": st.dictionaries(FEATURES, VALUES, max_size=2),
                    "show": st.lists(FEATURES, max_size=2),
                }
            ),
        ),
        st.tuples(
            st.just("/v1/embeddings/tiny/neighbours"),
            st.fixed_dictionaries(
                {
                    "vectors": st.lists(st.lists(st.floats(-3e38, 3e38), min_size=2, max_size=2)),
                    "metric": st.sampled_from(["cosine", "dot", "l2"]),
                }
            ),
        ),
        st.tuples(
            st.just("/v1/models/churn/predict"),
            st.fixed_dictionaries(
                {
                    "rows": st.lists(
                        st.dictionaries(st.sampled_from(["user_id", "time", "minutes"]), VALUES | TIMES), max_size=3
                    )
                }
            ),
        ),
        st.tuples(
            st.just("/v1/training-set"),
            st.fixed_dictionaries(
                {
                    "features": st.lists(JOINS, min_size=1, max_size=2),
                    "labels": st.fixed_dictionaries(
                        {name: st.tuples(values) for name, values in LABELS.items()},
                    ),
                    "time": st.just("time"),
                },
                optional={"revisions": st.lists(st.integers(0, 2), max_size=2), "targets": st.just(["ids"])},
            ),
        ),
        st.tuples(
            st.just("/v1/embeddings/wording/search"),
            st.fixed_dictionaries({"rows": st.lists(st.dictionaries(st.sampled_from(["words", "remark"]), VALUES))}),
        ),
        st.tuples(
            st.just("/get-online-features"),
            st.fixed_dictionaries(
                {
                    "features": st.lists(
                        FEATURES | st.sampled_from(["user:user", "tag:tag_vector", "user__v9:x", "profile:plan"]),
                        max_size=2,
                    ),
                    "entities": st.dictionaries(st.sampled_from(["user_id", "tag", "ticket"]), KEYS),
                }
            ),
        ),
    )
)
def test_odd_values_under_real_names_are_no_server_error(teams, churn, asked):
    assert teams["growth"].post(asked[0], json=asked[1]).status_code in (200, 404, 422)
