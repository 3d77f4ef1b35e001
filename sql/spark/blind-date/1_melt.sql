-- Melt the table, and count the rows of each label, feature and value.
WITH
-- Melt: a row for each cell of the node's rows
melted AS (
  SELECT `meet` AS label,
    stack(4,
      0, 'education', CAST(`education` AS STRING),
      1, 'height', CAST(`height` AS STRING),
      2, 'income', CAST(`income` AS STRING),
      3, 'looks', CAST(`looks` AS STRING)) AS (priority, feature, value)
  FROM blind_date
  WHERE `meet` IS NOT NULL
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
