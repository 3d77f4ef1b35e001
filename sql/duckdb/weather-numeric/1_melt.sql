-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT 0 AS node, "play" AS label, "outlook",
    CAST("temperature" AS DOUBLE) AS "temperature",
    CAST("humidity" AS DOUBLE) AS "humidity", "windy"
  FROM weather_numeric
  WHERE "play" IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    ['outlook', 'temperature', 'humidity', 'windy'][priority + 1] AS feature,
    value, number, CAST(count(*) AS DOUBLE) AS n, priority
  FROM (SELECT *, unnest(range(4)) AS priority,
    unnest(["outlook", NULL, NULL, "windy"]) AS value,
    unnest([NULL, "temperature", "humidity", NULL]) AS number FROM routed)
  GROUP BY node, label, priority, value, number
)
SELECT label, feature, value, number, n
FROM melted
ORDER BY priority, value, number, label;
