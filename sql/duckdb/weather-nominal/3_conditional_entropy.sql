-- The entropy that is left once a feature is known, H(D given A).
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
  FROM weather_nominal
  WHERE "play" IS NOT NULL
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
    sum(CASE WHEN label = 'no' THEN n ELSE 0 END) AS n_no,
    sum(CASE WHEN label = 'yes' THEN n ELSE 0 END) AS n_yes
  FROM counts
  GROUP BY feature, priority, value
),
-- The node's totals, beside each value
totals AS (
  SELECT *,
    count(*) OVER f AS n_values,
    sum(n_rows) OVER f AS all_rows,
    sum(n_no) OVER f AS all_no,
    sum(n_yes) OVER f AS all_yes,
    row_number() OVER (PARTITION BY feature ORDER BY value) AS step
  FROM by_value
  WINDOW f AS (PARTITION BY feature)
),
-- The entropy of the node and of each branch
impurities AS (
  SELECT *,
    (CASE WHEN all_no > 0 THEN all_no * log2(all_rows / all_no) ELSE 0 END
      + CASE WHEN all_yes > 0 THEN all_yes * log2(all_rows / all_yes) ELSE 0 END) / all_rows AS entropy,
    (CASE WHEN n_no > 0 THEN n_no * log2(n_rows / n_no) ELSE 0 END
      + CASE WHEN n_yes > 0 THEN n_yes * log2(n_rows / n_yes) ELSE 0 END) / n_rows AS branch_entropy
  FROM totals
),
-- Conditional entropy: the branches' mean, weighted by their rows
conditional AS (
  SELECT *, sum(n_rows * branch_entropy) OVER f / all_rows AS conditional_entropy
  FROM impurities
  WINDOW f AS (PARTITION BY feature)
)
SELECT feature, conditional_entropy
FROM conditional
WHERE step = 1
ORDER BY priority, value;
