"""Score the profile on dates before each log's test rows, so that its design can be chosen on them."""

from dataclasses import replace

import pandas as pd

from benchmarks.workloads.logs import Log, reuse, score_profile


def retail() -> Log:
    log = reuse().retail()
    events = log.events[log.events["time"] < log.test["time"].min()]
    descriptions = pd.read_parquet(reuse().RAW / "online_retail.parquet")["Description"][events.index].fillna("")
    words = {
        word: descriptions.str.contains(word.upper()) for word in ("lunch", "candle", "clock", "doormat", "bunting")
    }
    outcomes = {"lapses": reuse().lapses, "spends_most": reuse().spends_most, "returns": reuse().does("quantity < 0")}
    outcomes |= {word: reuse().does(word) for word in words}

    def labels(*days: str) -> pd.DataFrame:
        parts = [reuse().labels(events.assign(**words), log.key, day, 180, 75, outcomes) for day in days]
        return pd.concat(parts, ignore_index=True)

    train, test = labels("2011-03-15", "2011-04-01"), labels("2011-06-17")
    return replace(log, events=events, train=train, test=test, traits=pd.DataFrame())


def tafeng() -> Log:
    log = reuse().tafeng()
    events = log.events[log.events["time"] < log.test["time"].min()]
    commonest = events["subclass"].value_counts().index
    outcomes = {"lapses": reuse().lapses, "spends_most": reuse().spends_most}
    outcomes |= {f"buys_{code}": reuse().does(f"subclass == {code}") for code in commonest[[1, 4, 9, 20]]}
    train, test = (reuse().labels(events, log.key, day, 90, 24, outcomes) for day in ("2000-12-14", "2001-01-08"))
    return replace(log, events=events, train=train, test=test, traits=pd.DataFrame())


def students() -> Log:
    """Scored on day 80 of the courses that began in February 2014."""
    log = reuse().students()
    day = pd.Timestamp("2014-02-01") + pd.Timedelta(days=80)
    people, registrations = (
        pd.read_parquet(reuse().RAW / f"oulad/{name}.parquet") for name in ("students", "registrations")
    )
    rows = people.merge(registrations, on=["code_module", "code_presentation", log.key])
    rows = rows[(rows["code_presentation"] == "2014B") & ~(rows["date_unregistration"] < 80)]
    rows = rows[rows[log.key].isin(log.events.loc[log.events["time"] < day, log.key])].drop_duplicates(log.key)
    results = {"withdraws": "Withdrawn", "fails": "Fail", "excels": "Distinction"}
    test = rows[[log.key]].assign(
        time=day, **{name: 1 * (rows["final_result"] == one) for name, one in results.items()}
    )
    traits = (rows.set_index(log.key)["gender"] == "F").to_frame("female")
    return replace(log, events=log.events[log.events["time"] < day], test=test, traits=traits)


if __name__ == "__main__":
    means = {make.__name__: score_profile(make())[0].mean() for make in (retail, tafeng, students)}
    table = pd.DataFrame(means).rename_axis("labels")
    print(table.assign(mean=table.mean(axis=1)).round(4))
