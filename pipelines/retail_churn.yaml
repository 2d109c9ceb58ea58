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
  # On the first of each month, everyone who bought in the 90 days before. The last 90 days end before the data does.
  lapsed:
    query: |
      SELECT customer_id, month AS time, bool_and(line.time < month) AS lapsed
      FROM line, generate_series(TIMESTAMP '2011-02-01', TIMESTAMP '2011-09-01', INTERVAL 1 MONTH) AS months(month)
      WHERE NOT cancelled AND line.time >= month - INTERVAL 90 DAY AND line.time < month + INTERVAL 90 DAY
      GROUP BY customer_id, month HAVING bool_or(line.time < month)
      ORDER BY month, customer_id
    target: lapsed
    time: time
    horizon: 90d
    ids: customer_id

embeddings:
  product:
    description: Products that the same customers buy lie close together.
    method: svd
    events: purchases
    key: product
    context: customer_id
    dim: 16
    start: 2011-02-01
    every: 30d
  customer:
    description: When, how much and what a customer buys, at any time.
    method: profile
    events: purchases
    key: customer_id
    start: 2011-02-01
    every: 30d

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
