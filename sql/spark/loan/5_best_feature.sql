-- The feature of largest gain. The root splits on it, and each branch repeats these steps.
-- n_class1 counts label = 否
-- n_class2 counts label = 是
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
),
-- A row for each value of each feature
by_value AS (
  SELECT feature, priority, value,
    sum(n) AS n_rows,
    sum(CASE WHEN label = '否' THEN n ELSE 0 END) AS n_class1,
    sum(CASE WHEN label = '是' THEN n ELSE 0 END) AS n_class2
  FROM counts
  GROUP BY feature, priority, value
),
-- The node's totals, beside each value
totals AS (
  SELECT *,
    count(*) OVER f AS n_values,
    sum(n_rows) OVER f AS all_rows,
    sum(n_class1) OVER f AS all_class1,
    sum(n_class2) OVER f AS all_class2,
    row_number() OVER (PARTITION BY feature ORDER BY value) AS step
  FROM by_value
  WINDOW f AS (PARTITION BY feature)
),
-- The entropy of the node and of each branch
impurities AS (
  SELECT *,
    (CASE WHEN all_class1 > 0 THEN all_class1 * log2(all_rows / all_class1) ELSE 0 END
      + CASE WHEN all_class2 > 0 THEN all_class2 * log2(all_rows / all_class2) ELSE 0 END) / all_rows AS entropy,
    (CASE WHEN n_class1 > 0 THEN n_class1 * log2(n_rows / n_class1) ELSE 0 END
      + CASE WHEN n_class2 > 0 THEN n_class2 * log2(n_rows / n_class2) ELSE 0 END) / n_rows AS branch_entropy
  FROM totals
),
-- Conditional entropy: the branches' mean, weighted by their rows
conditional AS (
  SELECT *, sum(n_rows * branch_entropy) OVER f / all_rows AS conditional_entropy
  FROM impurities
  WINDOW f AS (PARTITION BY feature)
),
-- The gain of every split that is allowed
gains AS (
  SELECT *,
    CASE WHEN n_values >= 2
      THEN entropy - conditional_entropy END AS gain
  FROM conditional
),
-- One row speaks for each feature
best AS (
  SELECT *, step = 1 AS chosen
  FROM gains
),
-- What each feature competes with
scored AS (
  SELECT *,
    CASE WHEN chosen AND gain > 1e-09 * entropy
      THEN gain END AS merit
  FROM best
),
-- Of the features that tie for the best, the earliest column wins
ranked AS (
  SELECT *,
    CASE WHEN merit >= max(merit) OVER () - 1e-09 * entropy THEN priority END AS place_in_tie
  FROM scored
)
SELECT feature,
  entropy,
  entropy - coalesce(gain, 0) AS conditional_entropy,
  coalesce(gain, 0) AS gain
FROM ranked
WHERE chosen
ORDER BY place_in_tie NULLS LAST, merit DESC NULLS LAST, priority
LIMIT 1;
