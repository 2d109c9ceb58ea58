description: Will a customer buy nothing in the next 90 days? On a year of real purchases in a UK web shop.

# The data is "Online Retail" of Chen, Sain and Guo, doi:10.1057/dbm.2012.17, as a Parquet file or as the workbook
# that the UCI Machine Learning Repository has. Run:
#
#   embedbank run pipelines/retail_churn.yaml --data FOLDER

sources:
  sales:
    first_of: [online_retail.parquet, Online Retail.xlsx]
    ids: [InvoiceNo, StockCode]
    times: InvoiceDate
  line:
    query: |
      SELECT CustomerID::BIGINT AS customer_id, StockCode AS product, InvoiceDate AS time, Quantity AS quantity,
             Quantity * UnitPrice AS amount, Quantity < 0 AS cancelled
      FROM sales WHERE CustomerID IS NOT NULL

tables:
  purchases: {source: line, ids: [customer_id, product], time: time}

labels:
  # On the first of each month, everyone who bought in the 90 days before: do they buy nothing in the 90 days after?
  lapsed:
    outcome: {window: purchases, by: customer_id, over: 90d, where: {cancelled: false}, name: lapsed}
    positive: "== 0"
    active: {window: purchases, by: customer_id, over: 90d, where: {cancelled: false}}
    start: 2011-02-01
    every: month

embeddings:
  product:
    description: Products that the same customers buy lie close together.
    method: svd
    events: purchases
    key: product
    context: customer_id
    dim: 16
    start: 2011-02-01
    every: month
  customer:
    description: When, how much and what a customer buys, at any time.
    method: profile
    events: purchases
    key: customer_id
    start: 2011-02-01
    every: month

models:
  lapse:
    labels: lapsed
    tables: [purchases]
    embeddings: [customer]
    holdout: 2011-09-01
    report: reports/lapse.html

training_sets:
  # For a model of your own: what each customer is like, and what they have bought lately.
  tastes:
    labels: lapsed
    features:
      - customer
      - {history: purchases, by: customer_id, embedding: product, half_life: 30d, name: recent_products}

# The time of the scores and the monitor. With live data leave it out, and it is now.
at: 2011-12-10

scores:
  lapse: {active: 90d, out: scores/lapse.csv}

monitors:
  lapse: {labels: lapsed, report: reports/lapse_monitor.html}
