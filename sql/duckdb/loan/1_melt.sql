-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT "label" AS label,
    unnest(range(4)) AS priority,
    unnest(['age', 'isWork', 'isHouse', 'credit']) AS feature,
    unnest([
      CAST("age" AS STRING),
      CAST("isWork" AS STRING),
      CAST("isHouse" AS STRING),
      CAST("credit" AS STRING)]) AS value
  FROM loan
  WHERE "label" IS NOT NULL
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
