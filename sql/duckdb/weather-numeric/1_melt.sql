-- Melt the table, and count the rows of each label, feature and value.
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
)
SELECT label, feature, value, number, n
FROM melted
ORDER BY feature_order, value, number, label;
