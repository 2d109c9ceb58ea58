"""The units of time. Instants and durations are int64 nanoseconds, and instants count from 1970 in UTC."""

import pyarrow as pa

TIMESTAMP = pa.timestamp("ns", "UTC")
SECOND = 10**9
DAY = 86_400 * SECOND
NEVER = 2**63 - 1
"""The latest instant, at which a row that is never replaced ends."""
