description: One user vector for three models, of which one has only 200 labels. On a simulated telecom.

# `--set simulate.size=full` gives 300,000 labels, 250,000 users and 8,000 ticket codes.
simulate: {size: small, seed: 0}

tables:
  plans: {file: plans.parquet, key: user_id}
  usage: {file: usage.parquet, key: user_id, time: month_end, delay: 1d, ttl: 90d}
  tickets: {file: tickets.parquet, ids: [user_id, ticket_code], time: opened, known_at: logged}

labels:
  # Will a customer who calls support leave within 30 days?
  churn: {file: labels.parquet, target: churned, time: time, horizon: 30d, ids: [user_id, ticket_code]}
  # Will a customer say in a survey that they are unhappy? 2,000 labels.
  survey: {file: surveys.parquet, target: unhappy, time: time, horizon: 1d}
  # Will a customer accept a bigger plan? 200 labels.
  upgrade: {file: offers.parquet, target: accepted, time: time, horizon: 1d}

embeddings:
  # Learned once, with no labels, before the first label. Each row gets the user's vector of its own time.
  user:
    description: What a customer is like at any time, from their own tickets, usage and plan.
    method: profile
    key: user_id
    events: [tickets, usage]
    table: plans
    dim: 48
    as_of: 2025-01-01
  ticket:
    description: Ticket codes that the same customers report lie close together.
    method: svd
    events: tickets
    key: ticket_code
    context: user_id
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
  # These two read the user vector and nothing else.
  survey: {labels: survey, features: [user], preset: fast, report: reports/survey.html}
  upgrade: {labels: upgrade, features: [user], preset: fast, report: reports/upgrade.html}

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
