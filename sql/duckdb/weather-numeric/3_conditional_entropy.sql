-- The entropy that is left once a feature is known, H(D given A).
WITH routed AS (  -- Filter each row into its node
  SELECT 0 AS node, "play" AS label, "outlook",
    CAST("temperature" AS DOUBLE) AS "temperature",
    CAST("humidity" AS DOUBLE) AS "humidity", "windy"
  FROM weather_numeric
  WHERE "play" IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    ['outlook', 'temperature', 'humidity', 'windy'][feature_order + 1] AS feature,
    value, number, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM (SELECT *, unnest(range(4)) AS feature_order,
    unnest(["outlook", NULL, NULL, "windy"]) AS value,
    unnest([NULL, "temperature", "humidity", NULL]) AS number FROM routed)
  GROUP BY node, label, feature_order, value, number
), counts AS (  -- The rows of each class: with each value, and in the whole node
  SELECT node, feature, feature_order, value, number, sum(n) AS n_rows,
    sum(CASE WHEN label = 'no' THEN n ELSE 0 END) AS n_no,
    sum(CASE WHEN label = 'yes' THEN n ELSE 0 END) AS n_yes,
    sum(sum(n)) OVER f AS all_rows,
    sum(sum(CASE WHEN label = 'no' THEN n ELSE 0 END)) OVER f AS all_no,
    sum(sum(CASE WHEN label = 'yes' THEN n ELSE 0 END)) OVER f AS all_yes,
    count(*) OVER f AS n_values,
    feature IN ('temperature', 'humidity') AS is_number
  FROM melted
  GROUP BY node, feature, feature_order, value, number
  WINDOW f AS (PARTITION BY node, feature)
), branches AS (  -- Cut after each value: running sums give both sides
  SELECT *,
    CASE WHEN is_number THEN sum(n_rows) OVER r
    ELSE n_rows END AS in_rows,
    all_rows - sum(n_rows) OVER r AS out_rows,
    CASE WHEN is_number THEN sum(n_no) OVER r
    ELSE n_no END AS in_no,
    all_no - sum(n_no) OVER r AS out_no,
    CASE WHEN is_number THEN sum(n_yes) OVER r
    ELSE n_yes END AS in_yes,
    all_yes - sum(n_yes) OVER r AS out_yes, (row_number() OVER o) AS step
  FROM counts
  WINDOW o AS (PARTITION BY node, feature ORDER BY value, number),
    r AS (PARTITION BY node, feature ORDER BY value, number ROWS UNBOUNDED PRECEDING)
), entropies AS (  -- The node's entropy, and what is left of it once the feature is known
  SELECT *,
    (CASE WHEN all_no > 0 THEN all_no * log2(all_rows / all_no) ELSE 0 END
    + CASE WHEN all_yes > 0 THEN all_yes * log2(all_rows / all_yes) ELSE 0 END) / all_rows AS entropy,
    CASE WHEN is_number THEN (CASE WHEN in_no > 0 THEN in_no * log2(in_rows / in_no) ELSE 0 END
    + CASE WHEN in_yes > 0 THEN in_yes * log2(in_rows / in_yes) ELSE 0 END
    + CASE WHEN out_no > 0 THEN out_no * log2(out_rows / out_no) ELSE 0 END
    + CASE WHEN out_yes > 0 THEN out_yes * log2(out_rows / out_yes) ELSE 0 END) / all_rows
    ELSE sum(CASE WHEN in_no > 0 THEN in_no * log2(in_rows / in_no) ELSE 0 END
    + CASE WHEN in_yes > 0 THEN in_yes * log2(in_rows / in_yes) ELSE 0 END) OVER f / all_rows END AS conditional_entropy
  FROM branches
  WINDOW f AS (PARTITION BY node, feature)
)
SELECT feature, number AS up_to, conditional_entropy
FROM entropies
WHERE CASE WHEN is_number THEN out_rows > 0 ELSE step = 1 END
ORDER BY feature_order, value, number;
