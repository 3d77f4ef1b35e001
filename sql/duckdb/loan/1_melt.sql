-- Melt the table, and count the rows of each label, feature and value.
-- Of label: n_class1 counts 否, n_class2 counts 是
WITH routed AS (  -- Filter each row into its node
  SELECT 0 AS node, "label" AS label, "age", "isWork", "isHouse", "credit"
  FROM loan
  WHERE "label" IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    ['age', 'isWork', 'isHouse', 'credit'][feature_order + 1] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM (SELECT *, unnest(range(4)) AS feature_order,
    unnest(["age", "isWork", "isHouse", "credit"]) AS value FROM routed)
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
