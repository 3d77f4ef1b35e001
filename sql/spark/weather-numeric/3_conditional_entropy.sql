-- The entropy that is left once a feature is known, H(D given A).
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
    feature IN ('temperature', 'humidity') AS is_number
  FROM by_value
  WINDOW f AS (PARTITION BY feature)
),
-- Where each value stands in the order
ordered AS (
  SELECT *,
    0 AS layout,
    CASE WHEN is_number THEN CAST(value AS DOUBLE)
      ELSE 0e0 END AS pos
  FROM totals
),
-- The rows of each branch; at a cut, running sums give the left one
branches AS (
  SELECT *,
    CASE WHEN is_number THEN sum(n_rows) OVER r
      ELSE n_rows END AS in_rows,
    CASE WHEN is_number THEN sum(n_no) OVER r
      ELSE n_no END AS in_no,
    CASE WHEN is_number THEN sum(n_yes) OVER r
      ELSE n_yes END AS in_yes,
    row_number() OVER o AS step,
    lead(pos) OVER o AS next_pos
  FROM ordered
  WINDOW o AS (PARTITION BY feature, layout ORDER BY pos, value),
    r AS (PARTITION BY feature, layout ORDER BY pos, value ROWS UNBOUNDED PRECEDING)
),
-- The right branch is the rest
sides AS (
  SELECT *, all_rows - in_rows AS out_rows, all_no - in_no AS out_no, all_yes - in_yes AS out_yes
  FROM branches
),
-- The entropy of the node and of each branch
impurities AS (
  SELECT *,
    (CASE WHEN all_no > 0 THEN all_no * log2(all_rows / all_no) ELSE 0 END
      + CASE WHEN all_yes > 0 THEN all_yes * log2(all_rows / all_yes) ELSE 0 END) / all_rows AS entropy,
    (CASE WHEN in_no > 0 THEN in_no * log2(in_rows / in_no) ELSE 0 END
      + CASE WHEN in_yes > 0 THEN in_yes * log2(in_rows / in_yes) ELSE 0 END) / in_rows AS branch_entropy,
    (CASE WHEN out_no > 0 THEN out_no * log2(out_rows / out_no) ELSE 0 END
      + CASE WHEN out_yes > 0 THEN out_yes * log2(out_rows / out_yes) ELSE 0 END) / nullif(out_rows, 0) AS right_entropy
  FROM sides
),
-- Conditional entropy: the branches' mean, weighted by their rows
conditional AS (
  SELECT *,
    CASE WHEN is_number THEN (in_rows * branch_entropy + out_rows * right_entropy) / all_rows
      ELSE sum(in_rows * branch_entropy) OVER f / all_rows END AS conditional_entropy
  FROM impurities
  WINDOW f AS (PARTITION BY feature)
)
SELECT feature, CASE WHEN is_number THEN value END AS up_to, conditional_entropy
FROM conditional
WHERE CASE WHEN is_number THEN next_pos IS NOT NULL ELSE step = 1 END
ORDER BY priority, step;
