description: Route a new support query, and find earlier ones like it. On real queries to a bank, with 77 intents.

# The data is BANKING77 by PolyAI (CC BY 4.0): banking_data/train.csv in PolyAI-LDN/task-specific-datasets on GitHub.
#
#   embedbank run pipelines/ticket_triage.yaml --data FOLDER
#   embedbank search ticket "my card has not arrived" --show text --show category
#
# It runs with the core install. With the text extra, both the embedding and the model add a pretrained encoder.

sources:
  queries:
    first_of: [train.csv, banking77.parquet]

tables:
  tickets:
    query: SELECT row_number() OVER () AS ticket_id, text, category FROM queries
    key: ticket_id

labels:
  intents:
    query: SELECT text, category FROM queries
    target: category

embeddings:
  ticket:
    description: Queries that say the same, or that have the same intent, lie close together.
    method: ticket
    table: tickets
    target: category  # The vectors adapt to this column, and do not read it.
    owner: support

models:
  # The model reads the text itself. The embedding has learned these labels, so it could not be scored on them.
  triage:
    labels: intents
    report: reports/triage.html
