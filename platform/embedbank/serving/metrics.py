"""Usage in Prometheus's text format."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from embedbank.lifecycle.access import Team
from embedbank.lifecycle.teams import MONITOR
from embedbank.lifecycle.usage import BUCKETS, Tally, UsageLabels


@dataclass(frozen=True)
class UsageCollector:
    """A Prometheus collector of the anonymous totals, and of the usage that `team` may see."""

    usage: dict[UsageLabels, Tally]
    team: Team | None

    def collect(self) -> Iterator[Metric]:
        by_status: Counter[tuple[str, str]] = Counter()
        by_route: defaultdict[str, Tally] = defaultdict(Tally)
        for series, tally in self.usage.items():
            by_status[series.route, str(series.status)] += tally.requests
            by_route[series.route].add(tally)

        requests = CounterMetricFamily("embedbank_requests", "Requests answered.", labels=["route", "status"])
        for labels, count in sorted(by_status.items()):
            requests.add_metric(labels, count)
        latency = HistogramMetricFamily("embedbank_request_seconds", "Time to answer.", labels=["route"])
        for route, tally in sorted(by_route.items()):
            buckets = zip([*map(str, BUCKETS), "+Inf"], accumulate(tally.by_latency), strict=True)
            latency.add_metric([route], list(buckets), tally.seconds)
        team_requests = CounterMetricFamily("embedbank_team_requests", "A team's requests.", labels=UsageLabels._fields)
        team_keys = CounterMetricFamily(
            "embedbank_team_keys", "Keys, queries and rows in them.", labels=UsageLabels._fields
        )
        for series in sorted(filter(self._may_see, self.usage)):
            team_requests.add_metric([*map(str, series)], self.usage[series].requests)
            team_keys.add_metric([*map(str, series)], self.usage[series].keys)
        yield from (requests, latency, team_requests, team_keys)

    def _may_see(self, series: UsageLabels) -> bool:
        if self.team is None or not series.team:
            return False
        own = series.team == self.team.name and (not series.name or self.team.may_read(series.kind, series.name))
        return own or self.team.may_read(MONITOR, "")
