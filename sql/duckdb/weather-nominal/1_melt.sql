-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT 0 AS node, "play" AS label, "outlook", "temperature", "humidity", "windy"
  FROM weather_nominal
  WHERE "play" IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    ['outlook', 'temperature', 'humidity', 'windy'][feature_order + 1] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM (SELECT *, unnest(range(4)) AS feature_order,
    unnest(["outlook", "temperature", "humidity", "windy"]) AS value FROM routed)
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
