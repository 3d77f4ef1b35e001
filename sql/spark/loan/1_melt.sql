-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT `label` AS label,
    stack(4,
      0, 'age', CAST(`age` AS STRING),
      1, 'isWork', CAST(`isWork` AS STRING),
      2, 'isHouse', CAST(`isHouse` AS STRING),
      3, 'credit', CAST(`credit` AS STRING)) AS (priority, feature, value)
  FROM loan
  WHERE `label` IS NOT NULL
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
