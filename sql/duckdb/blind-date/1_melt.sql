-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT "meet" AS label,
    unnest(range(4)) AS priority,
    unnest(['education', 'height', 'income', 'looks']) AS feature,
    unnest([
      CAST("education" AS STRING),
      CAST("height" AS STRING),
      CAST("income" AS STRING),
      CAST("looks" AS STRING)]) AS value
  FROM blind_date
  WHERE "meet" IS NOT NULL
),
-- Count the melted rows
counts AS (
  SELECT label, feature, priority, value, CAST(count(*) AS DOUBLE) AS n
  FROM melted
  GROUP BY label, feature, priority, value
)
SELECT label, feature, value, n
FROM counts
ORDER BY priority, value, label;
