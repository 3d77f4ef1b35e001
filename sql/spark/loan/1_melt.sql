-- Melt the table, and count the rows of each label, feature and value.
-- Of label: n_class1 counts 否, n_class2 counts 是
WITH routed AS (  -- Filter each row into its node
  SELECT /*+ COALESCE(1) */ 0 AS node, `label` AS label, `age`, `isWork`, `isHouse`, `credit`
  FROM loan
  WHERE `label` IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    array('age', 'isWork', 'isHouse', 'credit')[feature_order] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM routed
    LATERAL VIEW stack(4, 0, `age`, 1, `isWork`, 2, `isHouse`, 3, `credit`) AS feature_order, value
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
