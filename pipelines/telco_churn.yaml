description: Will a customer who calls support leave within 30 days? On a simulated telecom.

# `--set simulate.size=full` gives 300,000 labels, 250,000 users and 8,000 ticket codes.
simulate: {size: small, seed: 0}

tables:
  plans: {file: plans.parquet, key: user_id}
  usage: {file: usage.parquet, key: user_id, time: month_end, delay: 1d, ttl: 90d}
  tickets: {file: tickets.parquet, ids: [user_id, ticket_code], time: opened, known_at: logged}

labels:
  churn: {file: labels.parquet, target: churned, time: time, horizon: 30d, ids: [user_id, ticket_code]}

embeddings:
  ticket:
    description: Ticket codes that the same customers report lie close together.
    method: svd
    events: tickets
    key: ticket_code
    context: user_id
    dim: 16
    start: 2025-01-01
    every: 30d
  user:
    description: Customers who report the same kinds of trouble lie close together.
    method: svd
    events: tickets
    key: user_id
    context: ticket_code
    dim: 16
    start: 2025-01-01
    every: 30d

models:
  # The whole ladder, each rung scored on June, which no choice has seen: a baseline, target encoding, embeddings
  # with a searched dimension, tuned trees, and a stack. The report has the curves and the grouped SHAP values.
  churn:
    labels: churn
    tables: [plans, usage, tickets]
    embeddings: [user, ticket]
    holdout: 2025-06-01
    models: [baseline, target_encoding, xgboost, network, linear, stack]
    dim: search
    search: {max_depth: [3, 5]}
    report: reports/churn.html

training_sets:
  churn:
    labels: churn
    features:
      - plans:*
      - usage:*
      - user
      - ticket
      - {window: tickets, by: user_id, over: 30d, name: tickets_30d}
      - {history: tickets, by: user_id, embedding: ticket, half_life: 30d, name: recent_tickets}
