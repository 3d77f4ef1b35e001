-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT /*+ COALESCE(1) */ 0 AS node, `meet` AS label, `education`, `height`, `income`, `looks`
  FROM blind_date
  WHERE `meet` IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    array('education', 'height', 'income', 'looks')[feature_order] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM routed
    LATERAL VIEW stack(4, 0, `education`, 1, `height`, 2, `income`, 3, `looks`) AS feature_order, value
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
