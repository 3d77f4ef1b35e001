-- Melt the table, and count the rows of each label, feature and value.
WITH routed AS (  -- Filter each row into its node
  SELECT 0 AS node, "meet" AS label, "education", "height", "income", "looks"
  FROM blind_date
  WHERE "meet" IS NOT NULL
), melted AS (  -- Melt: count the rows of each label, feature and value
  SELECT node, label,
    ['education', 'height', 'income', 'looks'][feature_order + 1] AS feature,
    value, CAST(count(*) AS DOUBLE) AS n, feature_order
  FROM (SELECT *, unnest(range(4)) AS feature_order,
    unnest(["education", "height", "income", "looks"]) AS value FROM routed)
  GROUP BY node, label, feature_order, value
)
SELECT label, feature, value, n
FROM melted
ORDER BY feature_order, value, label;
