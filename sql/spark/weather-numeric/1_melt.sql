-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT /*+ COALESCE(1) */ 0 AS node, `play` AS label, `outlook`,
    CAST(`temperature` AS DOUBLE) AS `temperature`,
    CAST(`humidity` AS DOUBLE) AS `humidity`, `windy`
  FROM weather_numeric
  WHERE `play` IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    array('outlook', 'temperature', 'humidity', 'windy')[feature_order] AS feature,
    value, number, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM routed
    LATERAL VIEW stack(4, 0, `outlook`, NULL, 1, NULL, `temperature`, 2, NULL, `humidity`,
      3, `windy`, NULL) AS feature_order, value, number
  GROUP BY node, label, feature_order, value, number
)
SELECT label, feature, value, number, n
FROM melted
ORDER BY feature_order, value, number, label;
