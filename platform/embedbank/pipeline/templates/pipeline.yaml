# A starter pipeline. It runs as it is, on a few simulated files:
#
#   embedbank run pipeline.yaml --store .
#
# To make it yours, delete the `simulate` line, put your files beside this one (or pass --data DIR), and change the
# names below. A second run skips what has not changed.
simulate: {size: small}

tables:
  usage:                      # snapshots of an entity: a row gets the newest one known at its time
    file: usage.parquet       # CSV, TSV, Parquet, JSON Lines or xlsx; a glob; or `query:` with SQL over `sources:`
    key: user_id
    time: month_end
    delay: 1d                 # how long after its time a row is known
  tickets:                    # things that happened, each with one or more IDs
    file: tickets.parquet
    ids: [user_id, ticket_code]
    time: opened
    known_at: logged

labels:
  churn:
    file: labels.parquet
    target: churned
    time: time                # when the prediction would have been made
    horizon: 30d              # how much later the outcome is known; or known_at: COLUMN
    ids: [user_id, ticket_code]

embeddings:
  user:                       # one vector for each user at any time, from their own past; it needs no labels
    method: profile
    key: user_id
    events: [tickets, usage]
    as_of: 2025-01-01         # no later than the first label, since earlier rows get no vector
  ticket:                     # codes that the same users report lie close together
    method: svd
    events: tickets
    key: ticket_code
    context: user_id
    every: 30d                # a version each month, so that no row sees vectors from its future

models:
  churn:
    labels: churn
    tables: [usage, tickets]
    embeddings: [user, ticket]
    preset: fast
    report: reports/churn.html
