-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT "play" AS label,
    unnest(range(4)) AS priority,
    unnest(['outlook', 'temperature', 'humidity', 'windy']) AS feature,
    unnest([
      CAST("outlook" AS STRING),
      CAST("temperature" AS STRING),
      CAST("humidity" AS STRING),
      CAST("windy" AS STRING)]) AS value
  FROM weather_numeric
  WHERE "play" IS NOT NULL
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
