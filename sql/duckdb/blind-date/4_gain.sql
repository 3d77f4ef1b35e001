-- The gain of each feature at node 0 (all rows), best first.
-- It splits on looks, with a gain of 0.7583.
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
), counts AS (  -- The rows of each class: with each value, and in the whole node
  SELECT node, feature, feature_order, value, sum(n) AS n_rows,
    sum(CASE WHEN label = 'no' THEN n ELSE 0 END) AS n_no,
    sum(CASE WHEN label = 'yes' THEN n ELSE 0 END) AS n_yes,
    sum(sum(n)) OVER f AS all_rows,
    sum(sum(CASE WHEN label = 'no' THEN n ELSE 0 END)) OVER f AS all_no,
    sum(sum(CASE WHEN label = 'yes' THEN n ELSE 0 END)) OVER f AS all_yes
  FROM melted
  GROUP BY node, feature, feature_order, value
  WINDOW f AS (PARTITION BY node, feature)
), entropies AS (  -- The node's entropy, and what is left of it once the feature is known
  SELECT *,
    (CASE WHEN all_no > 0 THEN all_no * log2(all_rows / all_no) ELSE 0 END
    + CASE WHEN all_yes > 0 THEN all_yes * log2(all_rows / all_yes) ELSE 0 END) / all_rows AS entropy,
    sum(CASE WHEN n_no > 0 THEN n_no * log2(n_rows / n_no) ELSE 0 END
    + CASE WHEN n_yes > 0 THEN n_yes * log2(n_rows / n_yes) ELSE 0 END) OVER f / all_rows AS conditional_entropy
  FROM counts
  WINDOW f AS (PARTITION BY node, feature)
), gains AS (  -- The gain: how much entropy the feature removes
  SELECT *, entropy - conditional_entropy AS gain,
    max(entropy - conditional_entropy) OVER (PARTITION BY node) AS best_gain
  FROM entropies
), winners AS (  -- The largest gain wins; in a tie, the first column
  SELECT *,
    min(CASE WHEN gain > 1e-09 * entropy AND gain >= best_gain - 1e-09 * entropy THEN feature_order END)
      OVER (PARTITION BY node) AS winner
  FROM gains
)
SELECT feature, max(entropy) AS entropy,
  max(entropy) - coalesce(max(gain), 0) AS conditional_entropy,
  coalesce(max(gain), 0) AS gain
FROM winners AS winners
GROUP BY feature, feature_order
ORDER BY max(CASE WHEN feature_order = winner THEN best_gain + 1 ELSE winners.gain END) DESC NULLS LAST, feature_order;
