-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT `play` AS label,
    stack(4,
      0, 'outlook', CAST(`outlook` AS STRING),
      1, 'temperature', CAST(`temperature` AS STRING),
      2, 'humidity', CAST(`humidity` AS STRING),
      3, 'windy', CAST(`windy` AS STRING)) AS (priority, feature, value)
  FROM weather_numeric
  WHERE `play` IS NOT NULL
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
