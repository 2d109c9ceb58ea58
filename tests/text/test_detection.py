import uuid

import numpy as np
import pyarrow as pa
import pytest

from embedbank.text.detection import is_free_text

RANDOM = np.random.default_rng(0)
WORDS = ["card", "lost", "refund", "please", "slow", "login", "my", "again", "order", "broken", "help", "today"]
HAN = list("信用卡丢了退款登录订单帮助今天")


def words(count, between=" ", vocabulary=WORDS):
    return between.join(RANDOM.choice(vocabulary, count))


def column(make, distinct=None):
    values = [make(n) for n in range(distinct or 2000)]
    return pa.array(RANDOM.choice(values, 2000) if distinct else values)


PROSE = {
    "sentences": column(lambda n: words(6).capitalize() + "."),
    "Chinese": column(lambda n: words(9, "", HAN)),
    "mostly blank": column(lambda n: words(5) if n % 20 == 0 else [None, "", " "][n % 3]),
    "with short answers": column(lambda n: words(5) if n % 3 == 0 else "thanks"),
    "canned messages": column(lambda n: words(8), distinct=60),
    "dictionary-encoded": column(lambda n: words(5)).dictionary_encode(),
}
OTHERS = {
    "UUIDs": column(lambda n: str(uuid.UUID(bytes=RANDOM.bytes(16)))),
    "URLs": column(lambda n: f"https://example.com/{words(4, '/')}?q={words(2, '+')}"),
    "paths": column(lambda n: f"/srv/{words(5, '/')}.txt"),
    "e-mail addresses": column(lambda n: f"{words(3, '.')}@example.com"),
    "slugs": column(lambda n: words(5, "-")),
    "numbered names": column(lambda n: f"Resolved by {n}"),
    "two names": column(lambda n: words(2).title()),
    "Chinese names": column(lambda n: words(3, "", HAN)),
    "dates": column(lambda n: f"Mon, {n % 28 + 1} Jan {n} 10:00:00 GMT"),
    "many categories": column(lambda n: words(4), distinct=150),
    "few long categories": column(lambda n: words(12), distinct=20),
    "nulls": pa.nulls(50, pa.string()),
    "numbers": pa.array(range(100)),
}


@pytest.mark.parametrize("name", [*PROSE, *OTHERS])
def test_only_prose_is_free_text(name):
    assert is_free_text((PROSE | OTHERS)[name]) == (name in PROSE)
