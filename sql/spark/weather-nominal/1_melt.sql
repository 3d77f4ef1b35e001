-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT /*+ COALESCE(1) */ 0 AS node, `play` AS label, `outlook`, `temperature`, `humidity`, `windy`
  FROM weather_nominal
  WHERE `play` IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    array('outlook', 'temperature', 'humidity', 'windy')[feature_order] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM routed
    LATERAL VIEW stack(4, 0, `outlook`, 1, `temperature`, 2, `humidity`, 3, `windy`) AS feature_order, value
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
